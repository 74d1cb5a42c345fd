agent:
  exploration: boltzmann:exploration
  exploration_kwargs: {temperature: 1.0}
train: {total_steps: 30000}
sweep:
  trials: 8
  space:
    agent.exploration_kwargs.temperature: {low: 0.1, high: 10.0, log: true}
