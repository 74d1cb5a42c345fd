# The `minatar` preset on all five games. It needs `pip install MinAtar`.
#   qsweep benchmark --params examples/studies/minatar.yaml
benchmark:
  agents: {PQN: {}}
  tasks:
    Asterix: {preset: minatar, env.id: MinAtar/Asterix-v0}
    Breakout: {preset: minatar, env.id: MinAtar/Breakout-v0}
    Freeway: {preset: minatar, env.id: MinAtar/Freeway-v0}
    Seaquest: {preset: minatar, env.id: MinAtar/Seaquest-v0}
    Space Invaders: {preset: minatar, env.id: MinAtar/SpaceInvaders-v0}
  seeds: [1000, 1001, 1002, 1003, 1004]
