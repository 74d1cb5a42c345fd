# PQN on CartPole: no replay and no target network.
format_version: 4
env: {id: CartPole-v1, num_envs: 32, scale_observations: false}
model: {hidden: [64, 64], layer_norm: true, dueling: false}
agent:
  learner: online
  gamma: 0.99
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.02, fraction: 0.2, max_hold: 1}
  target: none
  loss: mse
  reward_scale: 0.1
  online: {rollout_steps: 64, trace_lambda: 0.95, epochs: 2, minibatches: 16}
  max_grad_norm: 10
train: {total_steps: 400000, eval_every_steps: 40000, log_every_steps: 10000}
