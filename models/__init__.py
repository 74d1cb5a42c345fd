"""The PyTorch DQN, its objectives, the agents that train it, and kernels that speed it up."""
