# DQN, Double DQN and a Rainbow-style agent on three classic tasks, with ten seeds each.
#   qsweep benchmark --params examples/studies/classic.yaml
env: {num_envs: 32, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, atoms: 32, dueling: false}
agent:
  gamma: 0.99
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.02, fraction: 0.3, max_hold: 1}
  batch_size: 128
  updates_per_step: 0.03125
  replay_steps: 200000
  target_every_updates: 20
  reward_scale: 0.1
  loss: mse
  n_step: 1
  max_grad_norm: 10
train: {total_steps: 200000, eval_every_steps: 20000, log_every_steps: 20000}
benchmark:
  agents:
    DQN: {}
    Double DQN: {agent.double: true}
    Rainbow:
      agent.double: true
      agent.n_step: 5
      agent.prioritized.enabled: true
      model.dueling: true
      model.distribution: c51
  tasks:
    # The range of C51's atoms follows each task's rewards. The other agents do not read it.
    CartPole: {env.id: CartPole-v1, model.value_min: 0, model.value_max: 10}
    Acrobot: {env.id: Acrobot-v1, model.value_min: -10, model.value_max: 0}
    MountainCar:
      env.id: MountainCar-v0
      env.scale_observations: true
      train.total_steps: 400000
      train.eval_every_steps: 40000
      model.value_min: -10
      model.value_max: 0
