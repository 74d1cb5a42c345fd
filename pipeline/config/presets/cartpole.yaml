# CartPole, tuned: solved in about a second a seed.
format_version: 4
env: {id: CartPole-v1, num_envs: 64, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, dueling: false}
agent:
  gamma: 0.997
  learning_rate: 4.0e-3
  learning_rate_decay: linear
  epsilon: {schedule: linear, start: 1.0, end: 0.02, fraction: 0.2, max_hold: 1}
  batch_size: 128
  updates_per_step: 0.015625
  warmup_steps: 1000
  replay_steps: 200000
  target_every_updates: 5
  n_step: 30
  loss: mse
  max_grad_norm: null
  reward_scale: 1
train: {total_steps: 200000, eval_every_steps: 50000}
sweep:
  space:
    agent.gamma: {low: 0.9, high: 0.999}
    agent.learning_rate: {low: 1.0e-4, high: 1.0e-2, log: true}
    agent.epsilon.schedule: {choices: [linear, exponential, cosine, constant]}
    agent.epsilon.start: {low: 0.1, high: 1.0}
    agent.epsilon.end: {low: 0.005, high: 0.1, log: true}
    agent.epsilon.fraction: {low: 0.05, high: 0.6}
