agent:
  objective: cql:objective
  objective_kwargs: {weight: 0.1}
train: {total_steps: 30000}
sweep:
  trials: 8
  space:
    agent.objective_kwargs.weight: {low: 0.001, high: 1.0, log: true}
