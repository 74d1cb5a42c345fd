# Learn from a log alone, without a step. Choose the task with env.id, and the log with train.logs.
format_version: 4
env: {num_envs: 1, baseline_episodes: 2}
agent: {learning_rate: 0.004}
train:
  logs: [log.csv]
  offline_updates: 20000
  total_steps: 0
  log_every_steps: 1000
sweep:
  trials: 16
  space:
    agent.conservative_weight: {low: 0.0001, high: 10, log: true}
    agent.gamma: {low: 0.9, high: 0.999}
    agent.learning_rate: {low: 0.0001, high: 0.01, log: true}
