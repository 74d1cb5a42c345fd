# The six-room maze, tuned: it learns every door's true value.
format_version: 4
env: {id: qsweep/RoomMaze-v0, num_envs: 16, scale_observations: false}
model: {hidden: [32], dueling: false, layer_norm: false}
agent:
  gamma: 0.9
  learning_rate: 0.02
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.3, fraction: 0.5, max_hold: 1}
  warmup_steps: 200
  target_every_updates: 25
  loss: mse
  max_grad_norm: null
  batch_size: 64
  updates_per_step: 0.25
  replay_steps: 100000
  n_step: 1
  reward_scale: 1
train: {total_steps: 6000, eval_every_steps: 1000, log_every_steps: 250}
# Any route to the goal returns 100, so only its length tells trials apart.
sweep: {metric: length, direction: minimize}
