# MiniGrid's DoorKey-5x5, from a one-hot view. It needs `pip install minigrid`.
format_version: 4
env:
  id: minigrid:MiniGrid-DoorKey-5x5-v0
  wrappers: [qsweep.envs.minigrid:OneHotView]
  num_envs: 16
  scale_observations: false
model: {hidden: [64, 64], layer_norm: true, dueling: false}
agent:
  gamma: 0.95
  learning_rate: 1.0e-3
  learning_rate_decay: linear
  epsilon: {schedule: linear, start: 1.0, end: 0.1, fraction: 0.5, max_hold: 1}
  updates_per_step: 0.125
  replay_steps: 40000
  target_every_updates: 50
  n_step: 3
  loss: mse
  batch_size: 64
  max_grad_norm: 10
  reward_scale: 1
train: {total_steps: 60000, eval_every_steps: 10000}
