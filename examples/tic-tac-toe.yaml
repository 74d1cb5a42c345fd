env: {id: "pettingzoo.classic.tictactoe_v3:env", scale_observations: false}
model: {hidden: [128, 64], dueling: false}
agent:
  gamma: 0.9
  # A random opponent leads to positions that good play never would, so exploration stays high.
  epsilon: {schedule: constant, start: 0.6}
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
