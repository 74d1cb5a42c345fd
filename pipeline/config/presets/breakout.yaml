# Breakout without sticky actions, tuned for a CPU.
format_version: 4
env:
  id: ALE/Breakout-v5
  num_envs: 16
  atari: {screen_size: 60, crop_top: 32, crop_bottom: 14, sticky_actions: 0.0, life_loss_ends_return: true}
  scale_observations: false
model:
  torso: small
  torso_norm: true
  hidden: [128]
  layer_norm: true
  dueling: true
  pixel_scale: 128
agent:
  gamma: 0.99
  learning_rate: 7.0e-4
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.003, steps: 100000, max_hold: 1}
  batch_size: 64
  updates_per_step: 0.0625
  warmup_steps: 10000
  replay_steps: 250000
  target_every_updates: 50
  n_step: 6
  loss: mse
  clip_rewards: true
  max_grad_norm: 10
  reward_scale: 1
train: {seeds: [0], total_steps: 1750000, eval_every_steps: 350000, eval_episodes: 4, log_every_steps: 20000}
evaluate: {episodes: 20, max_episode_steps: 5000}
