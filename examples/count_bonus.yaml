env: {id: MountainCar-v0}
agent:
  plugins: [{id: "count_bonus:CountBonus", kwargs: {scale: 1.0, cell: 0.02}}]
sweep:
  trials: 8
  space:
    agent.plugins.0.kwargs.scale: {low: 0.01, high: 10.0, log: true}
