# HalfCheetah, with three torques for each joint. It needs the mujoco extra.
format_version: 4
env: {id: HalfCheetah-v5, num_envs: 16, action_bins: 3}
model: {hidden: [128, 128]}
agent:
  gamma: 0.99
  learning_rate: 1.0e-3
  epsilon: {fraction: 0.05, max_hold: 1}
  updates_per_step: 0.2
  replay_steps: 1000000
  target_every_updates: 200
  n_step: 3
train: {total_steps: 3000000, eval_every_steps: 300000, eval_episodes: 4, log_every_steps: 48000}
