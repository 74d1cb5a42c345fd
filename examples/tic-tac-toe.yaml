env:
  id: pettingzoo.classic.tictactoe_v3:env
  num_envs: 32
  scale_observations: false
model: {hidden: [128, 64], layer_norm: true, dueling: false}
agent:
  gamma: 0.9
  learning_rate: 2.0e-3
  learning_rate_decay: linear
  # A random opponent leads to positions that good play never would, so exploration stays high.
  epsilon: {schedule: constant, start: 0.6}
  batch_size: 128
  updates_per_step: 0.125
  target_every_updates: 50
  loss: mse
  replay_steps: 100000
  n_step: 1
  max_grad_norm: 10
  reward_scale: 1
train: {total_steps: 60000, eval_episodes: 100}
evaluate: {episodes: 1000}
sweep:
  trials: 8
  metric: lost
  direction: minimize
  space:
    agent.epsilon.start: {low: 0.2, high: 1.0}
