# LunarLander, tuned. It needs the box2d extra.
env: {id: LunarLander-v3, num_envs: 16}
model: {hidden: [128, 128], layer_norm: true}
agent:
  gamma: 0.995
  learning_rate: 1.5e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.03, fraction: 0.2}
  batch_size: 128
  updates_per_step: 0.0625
  replay_steps: 200000
  target_every_updates: 50
  n_step: 5
  reward_scale: 0.1
  loss: mse
train: {total_steps: 300000, eval_every_steps: 40000, log_every_steps: 10000}
evaluate: {episodes: 100}
