# Rainbow on Atari for 10M steps, with sticky actions. Choose the game with env.id.
format_version: 4
env: {id: ALE/Pong-v5, num_envs: 1, baseline_episodes: 10, atari: {press_fire: false, noop_max: 0}, scale_observations: false}
model: {torso: nature, hidden: [], dueling: true, dueling_hidden: 512, noisy: true, distribution: c51, layer_norm: false}
agent:
  gamma: 0.99
  learning_rate: 6.25e-5
  adam_epsilon: 1.5e-4
  epsilon: {schedule: constant, start: 0.0}
  batch_size: 32
  updates_per_step: 0.25
  warmup_steps: 20000
  replay_steps: 1000000
  target_every_updates: 2000
  n_step: 3
  double: true
  clip_rewards: true
  prioritized: {enabled: true}
  learning_rate_decay: none
  max_grad_norm: 10
  reward_scale: 1
train: {seeds: [0], total_steps: 10000000, eval_every_steps: 250000, log_every_steps: 50000}
evaluate: {episodes: 30}
