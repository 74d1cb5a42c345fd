# The defaults for a team of agents that share one network.
env: {id: qsweep/PredatorPrey-v0}
agent: {gamma: 0.95, batch_size: 64}
