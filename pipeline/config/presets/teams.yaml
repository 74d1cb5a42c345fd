# The defaults for a team of agents that share one network.
env: {id: qsweep/PredatorPrey-v0}
model: {hidden: [128, 128]}
agent: {gamma: 0.95, epsilon: {max_hold: 1}}
