# CartPole from poor gamma, learning rate and epsilon: a start for trying a sweep.
env: {scale_observations: false, id: CartPole-v1, num_envs: 32}
model: {dueling: false, hidden: [64, 64], layer_norm: true}
agent:
  gamma: 0.9
  learning_rate: 1.0e-4
  learning_rate_decay: linear
  epsilon: {max_hold: 1, schedule: constant, start: 0.8}
  batch_size: 128
  updates_per_step: 0.03125
  warmup_steps: 1000
  replay_steps: 200000
  target_every_updates: 10
  n_step: 20
  loss: mse
  max_grad_norm: null
  reward_scale: 1
train: {total_steps: 200000, eval_every_steps: 20000}
sweep: {strategy: race}
