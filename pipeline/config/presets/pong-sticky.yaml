# Pong with sticky actions, tuned for a CPU.
format_version: 4
env:
  id: ALE/Pong-v5
  num_envs: 16
  baseline_episodes: 5
  # The crop leaves the court alone. Sizes of 4 + 8k pixels let the small torso see all of it.
  atari: {screen_size: 44, crop_top: 34, crop_bottom: 16, sticky_actions: 0.25, press_fire: false}
  scale_observations: false
model:
  torso: small
  torso_norm: true
  hidden: [128]
  layer_norm: true
  dueling: true
  pixel_mean: 87
  pixel_scale: 64
agent:
  gamma: 0.98
  learning_rate: 1.0e-3
  learning_rate_decay: linear
  epsilon: {schedule: exponential, start: 1.0, end: 0.001, steps: 60000, max_hold: 1}
  prioritized: {enabled: true}
  batch_size: 64
  updates_per_step: 0.09375
  warmup_steps: 4000
  replay_steps: 250000
  target_every_updates: 40
  n_step: 6
  loss: mse
  clip_rewards: true
  max_grad_norm: 10
  reward_scale: 1
train: {seeds: [0], total_steps: 1280000, eval_every_steps: 320000, eval_episodes: 2, log_every_steps: 10000}
evaluate: {episodes: 10, max_episode_steps: 10000}
