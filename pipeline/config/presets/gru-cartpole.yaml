# A recurrent DQN balances CartPole's pole without seeing either velocity.
format_version: 4
env: {id: qsweep/CartPoleNoVelocity-v1, num_envs: 64, scale_observations: true}
model: {hidden: [64, 64], layer_norm: true, recurrent: gru, dueling: false}
agent:
  gamma: 0.99
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {schedule: linear, start: 1.0, end: 0.02, fraction: 0.2, max_hold: 1}
  batch_size: 256
  sequence_length: 8
  burn_in: 4
  updates_per_step: 0.015625
  replay_steps: 400000
  target_every_updates: 10
  n_step: 10
  reward_scale: 0.1
  loss: mse
  max_grad_norm: 10
train: {total_steps: 400000, eval_every_steps: 50000}
