# MinAtar with the paper's network, one setting for all five games. It needs `pip install MinAtar`.
env: {id: MinAtar/Breakout-v0, num_envs: 64, scale_observations: false}
model: {torso: minatar, torso_norm: true, hidden: [128], layer_norm: true, dueling: false}
agent:
  learner: online
  gamma: 0.99
  learning_rate: 1.0e-3
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.03, fraction: 0.2, max_hold: 1}
  target: none
  loss: mse
  online: {rollout_steps: 32, trace_lambda: 0.65, epochs: 2, minibatches: 16}
  max_grad_norm: 10
  reward_scale: 1
train: {total_steps: 1400000, eval_every_steps: 200000, eval_episodes: 4, log_every_steps: 50000}
evaluate: {episodes: 30, max_episode_steps: 10000}
