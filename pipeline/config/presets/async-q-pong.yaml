# Actor-learner one-step Q-learning on Pong, with settings sized for a CPU.
format_version: 4
env:
  id: ALE/Pong-v5
  num_envs: 16
  baseline_episodes: 5
  atari: {screen_size: 52, crop_top: 34, crop_bottom: 16, sticky_actions: 0.0, press_fire: false}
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
  learner: online
  gamma: 0.99
  learning_rate: 2.5e-4
  learning_rate_decay: linear
  # Each actor counts these steps on its own, so the decay takes 160,000 steps in all.
  epsilon: {start: 1.0, steps: 10000, actor_ends: [0.01, 0.001, 0.1], actor_odds: [0.4, 0.3, 0.3], max_hold: 1}
  target_every_steps: 1000
  loss: mse
  max_grad_norm: null
  clip_rewards: true
  online: {apply: per_actor, rollout_steps: 8}
  reward_scale: 1
train:
  seeds: [0]
  total_steps: 4000000
  eval_every_steps: 1000000
  eval_episodes: 2
  log_every_steps: 40000
  log_episodes: true
evaluate: {episodes: 10, max_episode_steps: 10000}
