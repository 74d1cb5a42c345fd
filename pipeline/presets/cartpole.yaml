# CartPole, tuned: solved in about a second a seed.
env: {scale_observations: false, id: CartPole-v1, num_envs: 64}
model: {dueling: false, hidden: [64, 64], layer_norm: true}
agent:
  gamma: 0.997
  learning_rate: 4.0e-3
  learning_rate_decay: linear
  epsilon: {max_hold: 1, schedule: linear, start: 1.0, end: 0.02, fraction: 0.2}
  batch_size: 128
  updates_per_step: 0.015625
  warmup_steps: 1000
  replay_steps: 200000
  target_every_updates: 5
  n_step: 30
  loss: mse
  max_grad_norm: null
  reward_scale: 1
train: {total_steps: 200000, eval_every_steps: 50000}
sweep: {strategy: race}
