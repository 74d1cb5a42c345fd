"""DQN's loss as a user's own objective, in plain PyTorch."""

import torch
from torch.nn import functional


def dqn(online, target, batch):
    with torch.no_grad():
        goal = batch.reward + batch.discount * target(batch.next_observation).amax(1)
    q_values = online(batch.observation).gather(1, batch.action[:, None])[:, 0]
    return functional.smooth_l1_loss(q_values, goal, reduction="none")
