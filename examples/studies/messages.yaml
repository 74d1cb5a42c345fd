# Do the hunters' one-bit messages help, with and without memory?
#   qsweep benchmark --params examples/studies/messages.yaml
benchmark:
  agents:
    silent: {}
    messages: {env.kwargs.communication_bits: 1}
  tasks:
    hunters with memory: {preset: predator-prey-local}
    hunters without memory: {preset: predator-prey-local, model.recurrent: none}
  seeds: [1000, 1001, 1002, 1003, 1004]
