# A recurrent DQN names the suit of an earlier card, in POPGym. It needs `pip install popgym`.
env: {scale_observations: false, id: "popgym:popgym-RepeatPreviousEasy-v0", num_envs: 16}
model: {dueling: false, hidden: [64, 64], layer_norm: true, recurrent: gru}
agent:
  gamma: 0.5
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {max_hold: 1, schedule: linear, start: 1.0, end: 0.05, fraction: 0.5}
  batch_size: 128
  updates_per_step: 0.03125
  target_every_updates: 20
  reward_scale: 48
  loss: mse
  replay_steps: 100000
  n_step: 1
  max_grad_norm: 10.0
train: {total_steps: 50000, eval_every_steps: 10000}
sweep: {strategy: race}
