# Atari in 100,000 steps, by the published protocol. Choose the game with env.id.
format_version: 4
env:
  id: ALE/Seaquest-v5
  num_envs: 8
  baseline_episodes: 4
  atari: {screen_size: 75, sticky_actions: 0.0, press_fire: false, life_loss_ends_return: true}
model: {torso: der, torso_norm: true, hidden: [], dueling_hidden: 256, pixel_mean: 87, pixel_scale: 64}
agent:
  gamma: 0.99
  learning_rate: 5.0e-4
  epsilon: {end: 0.01, steps: 5000, delay_steps: 1600, max_hold: 1}
  batch_size: 32
  updates_per_step: 0.875
  warmup_steps: 1600
  replay_steps: 100000
  target_every_updates: 20
  n_step: 10
  random_shift: 4
  adam_epsilon: 1.5e-4
  clip_rewards: true
train: {seeds: [0], total_steps: 100000, eval_every_steps: 0, log_every_steps: 10000}
evaluate: {episodes: 100, epsilon: 0.001}
sweep:
  space:  # The default space would also try more steps than the protocol allows.
    agent.gamma: {low: 0.9, high: 0.999}
    agent.learning_rate: {low: 1.0e-4, high: 1.0e-2, log: true}
    agent.n_step: {choices: [1, 3, 10, 20]}
