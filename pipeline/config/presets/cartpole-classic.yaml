# A textbook DQN on CartPole: one environment, one small layer, 1,000 episodes.
format_version: 4
env: {id: CartPole-v1, num_envs: 1, scale_observations: false}
model: {hidden: [20], init_std: 0.3, init_bias: 0.1, dueling: false, layer_norm: false}
agent:
  gamma: 0.99
  learning_rate: 0.01
  epsilon: {schedule: constant, start: 0.1, end: 0.1, max_hold: 1}
  batch_size: 128
  updates_per_step: 1
  warmup_steps: 0
  replay_steps: 10000
  target_every_updates: 300
  loss: mse
  max_grad_norm: null
  learning_rate_decay: none
  n_step: 1
  reward_scale: 1
train: {total_episodes: 1000}
