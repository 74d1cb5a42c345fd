agent:
  n_step: 1 # Otherwise a batch's next observation lies several steps on.
  plugins: [{id: "next_observation:NextObservation", kwargs: {weight: 0.1}}]
train: {total_steps: 50000}
sweep:
  trials: 8
  space:
    agent.plugins.0.kwargs.weight: {low: 0.001, high: 10.0, log: true}
