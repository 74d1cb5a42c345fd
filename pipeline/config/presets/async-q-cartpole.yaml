# Actor-learner one-step Q-learning on CartPole: no replay.
format_version: 4
env: {id: CartPole-v1, num_envs: 16, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, dueling: false}
agent:
  learner: online
  gamma: 0.99
  learning_rate: 1.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, fraction: 0.3, actor_ends: [0.1, 0.01, 0.5], actor_odds: [0.4, 0.3, 0.3], max_hold: 1}
  target_every_steps: 2000
  loss: mse
  online: {apply: per_actor, rollout_steps: 32}
  max_grad_norm: 10
  reward_scale: 1
train: {total_steps: 400000, eval_every_steps: 40000, log_every_steps: 10000, log_episodes: true}
