# PQN on Atari, sized for a CPU: no replay and no target network.
format_version: 4
env:
  id: ALE/Pong-v5
  num_envs: 32
  baseline_episodes: 5
  atari: {screen_size: 52, sticky_actions: 0.0}
  scale_observations: false
model:
  torso: small
  torso_norm: true
  hidden: [256]
  layer_norm: true
  precision: auto
  pixel_mean: 87
  pixel_scale: 64
  dueling: false
agent:
  learner: online
  gamma: 0.99
  learning_rate: 5.0e-4
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.005, fraction: 0.1, max_hold: 1}
  target: none
  loss: mse
  clip_rewards: true
  online: {rollout_steps: 32, trace_lambda: 0.8, epochs: 2, minibatches: 16}
  max_grad_norm: 10
  reward_scale: 1
train: {seeds: [0], total_steps: 900000, eval_every_steps: 300000, eval_episodes: 2, log_every_steps: 30000}
evaluate: {episodes: 10, max_episode_steps: 10000}
