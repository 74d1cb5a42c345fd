# LunarLander, tuned. It needs the box2d extra.
format_version: 4
env: {id: LunarLander-v3, num_envs: 32, scale_observations: false}
model: {hidden: [128, 128], layer_norm: true, dueling: true}
agent:
  gamma: 0.995
  learning_rate: 1.5e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.03, fraction: 0.2, max_hold: 1}
  batch_size: 128
  updates_per_step: 0.03125
  replay_steps: 400000
  target_every_updates: 50
  n_step: 5
  double: true
  reward_scale: 0.1
  loss: mse
  max_grad_norm: 10
train: {total_steps: 1000000, eval_every_steps: 100000, log_every_steps: 20000}
evaluate: {episodes: 100}
