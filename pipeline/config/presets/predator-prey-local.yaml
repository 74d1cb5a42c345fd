# Three predators that see a 5x5 window, and remember what they saw, learn to catch random prey.
format_version: 4
env: {id: qsweep/PredatorPrey-v0, kwargs: {img_mode: true, history_length: 1}, num_envs: 128, baseline_episodes: 200, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, recurrent: gru, dueling: false}
agent:
  gamma: 0.95
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.02, fraction: 0.15, max_hold: 1}
  batch_size: 256
  sequence_length: 8
  burn_in: 2
  updates_per_step: 0.0078125
  replay_steps: 200000
  target_every_updates: 25
  n_step: 5
  mixer: qmix
  reward_scale: 0.1
  loss: mse
  max_grad_norm: 10
train: {total_steps: 3000000, eval_every_steps: 300000, eval_episodes: 64, log_every_steps: 50000}
evaluate: {episodes: 500}
sweep: {metric: length, direction: minimize}
