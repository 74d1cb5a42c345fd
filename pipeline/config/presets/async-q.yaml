# Actor-learner one-step Q-learning on Atari, with its usual settings.
format_version: 4
env: {id: ALE/Pong-v5, num_envs: 8, baseline_episodes: 5, atari: {sticky_actions: 0.0}, scale_observations: false}
model: {torso: small, hidden: [256], dueling: false, layer_norm: false}
agent:
  learner: online
  gamma: 0.99
  learning_rate: 1.0e-4
  epsilon: {start: 1.0, steps: 1000000, actor_ends: [0.1, 0.01, 0.5], actor_odds: [0.4, 0.3, 0.3], max_hold: 1}
  target_every_steps: 10000
  loss: mse
  max_grad_norm: null
  clip_rewards: true
  online: {apply: per_actor, rollout_steps: 32}
  learning_rate_decay: none
  reward_scale: 1
train:
  seeds: [0]
  total_steps: 80000000
  eval_every_steps: 1000000
  eval_episodes: 5
  log_every_steps: 20000
  log_episodes: true
evaluate: {episodes: 10}
