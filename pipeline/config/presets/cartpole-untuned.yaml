# CartPole from poor gamma, learning rate and epsilon: a start for trying a sweep.
format_version: 4
env: {id: CartPole-v1, num_envs: 32, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, dueling: false}
agent:
  gamma: 0.9
  learning_rate: 1.0e-4
  learning_rate_decay: linear
  epsilon: {schedule: constant, start: 0.8, max_hold: 1}
  batch_size: 128
  updates_per_step: 0.03125
  warmup_steps: 1000
  replay_steps: 200000
  target_every_updates: 10
  n_step: 20
  loss: mse
  max_grad_norm: null
  reward_scale: 1
train: {total_steps: 200000, eval_every_steps: 20000}
sweep:
  space:
    agent.gamma: {low: 0.9, high: 0.999}
    agent.learning_rate: {low: 1.0e-4, high: 1.0e-2, log: true}
    agent.epsilon.schedule: {choices: [linear, exponential, cosine, constant]}
    agent.epsilon.start: {low: 0.1, high: 1.0}
    agent.epsilon.end: {low: 0.005, high: 0.1, log: true}
    agent.epsilon.fraction: {low: 0.05, high: 0.6}
