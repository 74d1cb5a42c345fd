# Rainbow on CartPole: C51, noisy networks, prioritised replay, Double, Dueling and n-step.
format_version: 4
env: {id: CartPole-v1, num_envs: 32, scale_observations: false}
model:
  hidden: [64, 64]
  layer_norm: true
  dueling: true
  noisy: true
  distribution: c51
  atoms: 32
  value_min: 0
  value_max: 100
agent:
  gamma: 0.99
  learning_rate: 3.0e-3
  learning_rate_decay: linear
  epsilon: {schedule: constant, start: 0.0}
  batch_size: 128
  updates_per_step: 0.03125
  replay_steps: 150000
  target_every_updates: 10
  n_step: 20
  double: true
  prioritized: {enabled: true}
  max_grad_norm: 10
  reward_scale: 1
train: {total_steps: 150000, eval_every_steps: 15000}
