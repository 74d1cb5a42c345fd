# Three predators that see coordinates learn to catch random prey.
format_version: 4
env: {id: qsweep/PredatorPrey-v0, kwargs: {history_length: 1}, num_envs: 64, baseline_episodes: 200, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, dueling: false}
agent:
  gamma: 0.9
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.05, fraction: 0.3, max_hold: 1}
  batch_size: 64
  updates_per_step: 0.03125
  target_every_updates: 50
  n_step: 2
  reward_scale: 0.1
  loss: mse
  replay_steps: 100000
  max_grad_norm: 10
train: {total_steps: 250000, eval_every_steps: 50000, eval_episodes: 32, log_every_steps: 10000}
evaluate: {episodes: 500}
sweep: {metric: length, direction: minimize}
