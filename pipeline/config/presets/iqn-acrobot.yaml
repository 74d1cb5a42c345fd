# IQN on Acrobot.
format_version: 4
env: {id: Acrobot-v1, num_envs: 64, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, distribution: iqn, atoms: 8, dueling: false}
agent:
  gamma: 0.99
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.05, fraction: 0.3, max_hold: 1}
  batch_size: 128
  updates_per_step: 0.015625
  replay_steps: 200000
  target_every_updates: 20
  n_step: 5
  max_grad_norm: 10
  reward_scale: 1
train: {total_steps: 600000, eval_every_steps: 100000, log_every_steps: 20000}
evaluate: {episodes: 100}
