# Three predators that see a 5x5 window learn to catch random prey.
env: {id: qsweep/PredatorPrey-v0, kwargs: {img_mode: true, history_length: 1}, num_envs: 128, baseline_episodes: 200}
model: {hidden: [64, 64], layer_norm: true}
agent:
  gamma: 0.95
  learning_rate: 3.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.05, fraction: 0.3}
  batch_size: 64
  updates_per_step: 0.03125
  target_every_updates: 50
  n_step: 5
  mixer: vdn
  reward_scale: 0.1
  loss: mse
train: {total_steps: 700000, eval_every_steps: 70000, eval_episodes: 32, log_every_steps: 35000}
evaluate: {episodes: 500}
sweep: {strategy: race, metric: length, direction: minimize}
