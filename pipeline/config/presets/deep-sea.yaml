# Bootstrapped DQN with randomised priors finds deep sea's treasure, with no random actions at all.
format_version: 4
env: {id: qsweep/DeepSea-v0, kwargs: {size: 20}, num_envs: 8, scale_observations: false}
model: {hidden: [64], layer_norm: true, heads: 16, prior_scale: 3.0, dueling: false}
agent:
  gamma: 0.99
  learning_rate: 1.0e-3
  epsilon: {schedule: constant, start: 0.0}
  batch_size: 128
  updates_per_step: 0.125
  warmup_steps: 160
  replay_steps: 200000
  target_every_updates: 10
  loss: mse
  learning_rate_decay: none
  n_step: 1
  max_grad_norm: 10
  reward_scale: 1
train: {total_steps: 100000, eval_every_steps: 10000, eval_episodes: 1}
evaluate: {episodes: 1}
