agent:
  plugins: [{id: "resets:Resets", kwargs: {every: 2000}}]
train: {total_steps: 50000}
sweep:
  trials: 8
  space:
    agent.plugins.0.kwargs.every: {low: 5, high: 5000, log: true}
