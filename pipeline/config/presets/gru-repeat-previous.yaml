# A recurrent DQN names the suit of an earlier card, in POPGym. It needs `pip install popgym`.
format_version: 4
env: {id: "popgym:popgym-RepeatPreviousEasy-v0", num_envs: 16, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, recurrent: gru, dueling: false}
agent:
  gamma: 0.5
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {schedule: linear, start: 1.0, end: 0.05, fraction: 0.5, max_hold: 1}
  batch_size: 128
  updates_per_step: 0.03125
  target_every_updates: 20
  reward_scale: 48
  loss: mse
  replay_steps: 100000
  n_step: 1
  max_grad_norm: 10
train: {total_steps: 50000, eval_every_steps: 10000}
