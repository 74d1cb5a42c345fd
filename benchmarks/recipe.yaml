# The sweep that tunes the defaults, on the five tuning tasks that tell settings apart. It gives
# each run half the default steps, at which the differences are larger.
#   qsweep sweep --params benchmarks/recipe.yaml
agent: {updates_per_step: 0.1875}
train: {total_steps: 100000, eval_every_steps: 0}
evaluate: {episodes: 40}
sweep:
  strategy: race
  budget: 280
  seeds: [100, 101, 102, 103]
  test_seeds: [200, 201, 202, 203, 204]
  space:
    agent.gamma: {low: 0.98, high: 0.998}
    agent.learning_rate: {low: 0.001, high: 0.008, log: true}
    agent.target_every_updates: {low: 10, high: 200, log: true}
    agent.epsilon.fraction: {low: 0.05, high: 0.6}
    agent.epsilon.end: {low: 0.01, high: 0.2, log: true}
    agent.double: {choices: [false, true]}
  tasks:
    Warehouse: {env.id: "benchmarks.tasks.tuning:Warehouse"}
    Battery: {env.id: "benchmarks.tasks.tuning:Battery"}
    Acrobot: {env.id: Acrobot-v1}
    MountainCar: {env.id: MountainCar-v0}
    LunarLander: {env.id: LunarLander-v3}
