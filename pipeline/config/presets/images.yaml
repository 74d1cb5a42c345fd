# The defaults with a small CNN, for a task whose observations hold images.
env: {id: ALE/Pong-v5, num_envs: 16}
model: {torso: small, torso_norm: true, hidden: [128]}
agent:
  gamma: 0.95
  learning_rate: 7.0e-4
  batch_size: 64
  updates_per_step: 0.0625
  replay_steps: 30000
  n_step: 1
