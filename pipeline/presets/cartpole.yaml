# CartPole, tuned: solved in a few seconds a seed.
env: {id: CartPole-v1, num_envs: 32}
model: {hidden: [64, 64], layer_norm: true}
agent:
  gamma: 0.995
  learning_rate: 3.0e-3
  learning_rate_decay: linear
  epsilon: {schedule: linear, start: 1.0, end: 0.02, fraction: 0.2}
  batch_size: 128
  updates_per_step: 0.03125
  warmup_steps: 1000
  replay_steps: 200000
  target_every_updates: 10
  n_step: 20
  loss: mse
  max_grad_norm: null
train: {total_steps: 200000, eval_every_steps: 20000}
sweep: {strategy: race}
