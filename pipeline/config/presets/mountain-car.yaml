# MountainCar, tuned, with no reward shaping.
format_version: 4
env: {id: MountainCar-v0, scale_observations: true, num_envs: 64}
model: {hidden: [64, 64], layer_norm: true, dueling: false}
agent:
  gamma: 0.99
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.02, fraction: 0.3, max_hold: 1}
  batch_size: 128
  updates_per_step: 0.03125
  replay_steps: 200000
  target_every_updates: 50
  n_step: 5
  reward_scale: 0.1
  loss: mse
  max_grad_norm: 10
train: {total_steps: 400000, eval_every_steps: 40000, log_every_steps: 10000}
evaluate: {episodes: 100}
