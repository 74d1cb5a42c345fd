# A textbook DQN on the six-room maze: three hidden units, SGD, no target network.
format_version: 4
env: {id: qsweep/RoomMaze-v0, kwargs: {wall_ends_episode: true}, num_envs: 1, scale_observations: false}
model: {hidden: [3], init_std: 1.0, init_bias: 0.1, dueling: false, layer_norm: false}
agent:
  gamma: 0.9
  learning_rate: 0.001
  epsilon: {start: 0.1, end: 0.0001, steps: 3000000, delay_steps: 1000, max_hold: 1}
  batch_size: 20
  updates_per_step: 1
  warmup_steps: 1000
  replay_steps: 5000
  target: none
  loss: mse
  optimizer: sgd
  max_grad_norm: null
  use_action_mask: false
  learning_rate_decay: none
  n_step: 1
  reward_scale: 1
train: {total_steps: 10000, eval_every_steps: 1000, log_every_steps: 500}
