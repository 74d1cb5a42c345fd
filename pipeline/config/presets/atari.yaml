# The standard 10M-step Atari DQN, with sticky actions. Choose the game with env.id.
format_version: 4
env: {id: ALE/Pong-v5, num_envs: 1, baseline_episodes: 10, atari: {press_fire: false, noop_max: 0}, scale_observations: false}
model: {torso: nature, hidden: [512], dueling: false, layer_norm: false}
agent:
  gamma: 0.99
  learning_rate: 6.25e-5
  adam_epsilon: 1.5e-4
  epsilon: {start: 1.0, end: 0.01, steps: 250000, delay_steps: 20000, max_hold: 1}
  batch_size: 32
  updates_per_step: 0.25
  warmup_steps: 20000
  replay_steps: 1000000
  target_every_updates: 2000
  clip_rewards: true
  max_grad_norm: null
  learning_rate_decay: none
  n_step: 1
  loss: huber
  reward_scale: 1
train: {seeds: [0], total_steps: 10000000, eval_every_steps: 250000, log_every_steps: 50000}
evaluate: {episodes: 30}
