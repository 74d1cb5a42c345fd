# Acrobot, tuned: PQN. With a short exploration, many seeds settle on a swing that scores about -82.
format_version: 4
env: {id: Acrobot-v1, num_envs: 256, scale_observations: false}
model: {hidden: [64, 64, 64], layer_norm: true, dueling: true}
agent:
  learner: online
  gamma: 0.99
  learning_rate: 1.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.05, fraction: 0.9, max_hold: 1}
  target: none
  reward_scale: 0.1
  loss: mse
  online: {rollout_steps: 32, trace_lambda: 0.5, epochs: 2, minibatches: 32}
  max_grad_norm: 10
train: {total_steps: 6000000, eval_every_steps: 600000, log_every_steps: 100000}
evaluate: {episodes: 100}
