# Pong without sticky actions, tuned for a CPU.
env:
  id: ALE/Pong-v5
  num_envs: 16
  baseline_episodes: 5
  # The crop leaves the court alone. Sizes of 4 + 8k pixels let the small torso see all of it.
  atari: {screen_size: 52, crop_top: 34, crop_bottom: 16, sticky_actions: 0.0, press_fire: false}
model:
  torso: small
  torso_norm: true
  hidden: []
  layer_norm: true
  dueling: true
  dueling_hidden: 128
  precision: auto
  pixel_mean: 87
  pixel_scale: 64
agent:
  gamma: 0.98
  learning_rate: 1.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.01, steps: 30000}
  batch_size: 64
  updates_per_step: 0.125
  warmup_steps: 8000
  replay_steps: 100000
  target_every_updates: 200
  n_step: 5
  # Late in training, the few lost points are all that is left to learn from.
  prioritized: {enabled: true}
  clip_rewards: true
  max_grad_norm: null
train: {seeds: [0], total_steps: 300000, eval_every_steps: 100000, eval_episodes: 2, log_every_steps: 10000}
evaluate: {episodes: 10, max_episode_steps: 10000}
sweep: {strategy: race}
