# DQN sized for a CPU, for any Atari game, with sticky actions. Choose the game with env.id.
format_version: 4
env: {id: ALE/Pong-v5, num_envs: 16, baseline_episodes: 5, atari: {screen_size: 60}}
model: {torso: small, torso_norm: true, hidden: [128], pixel_mean: 87, pixel_scale: 64}
agent:
  learning_rate: 7.0e-4
  epsilon: {end: 0.01, fraction: 0.1}
  batch_size: 64
  updates_per_step: 0.0625
  warmup_steps: 10000
  replay_steps: 250000
  clip_rewards: true
train: {seeds: [0], total_steps: 1000000, eval_every_steps: 250000, eval_episodes: 4, log_every_steps: 20000}
evaluate: {episodes: 10, max_episode_steps: 10000}
