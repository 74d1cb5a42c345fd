"""The PyTorch DQN: networks, targets, losses, replay, exploration and learners."""
