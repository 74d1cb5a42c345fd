"""Objectives, exploration rules and torsos as a researcher might write them, right or wrong."""

import numpy as np
import torch
from torch import nn


def idea(name):
    return f"{__name__}:{name}"


def plain_dqn(online, target, batch):
    future = target(batch.next_observation)
    assert not future.requires_grad
    if batch.next_mask is not None:
        future = future.masked_fill(~batch.next_mask, -torch.inf)
    q_values = online(batch.observation).gather(1, batch.action[:, None])[:, 0]
    return (q_values - batch.reward - batch.discount * future.amax(1)) ** 2


def noisy_targets(online, target, batch):
    noise = torch.randn(len(batch.reward)) * np.random.rand()  # noqa: NPY002
    loss = plain_dqn(online, target, batch._replace(reward=batch.reward + noise))
    return loss, {"noise": noise.abs(), "answer": 42}


def flawed(online, target, batch, flaw):
    loss = plain_dqn(online, target, batch)
    return {
        "mean": loss.mean,
        "detached": loss.detach,
        "nan": lambda: loss * torch.nan,
        "raises": lambda: batch.rewards,
        "name": lambda: (loss, {"loss": 1}),
    }[flaw]()


def always(q_values, mask, epsilon, rng, action):
    return np.full(len(q_values), action)


class Joint(nn.Module):
    def __init__(self, shapes, width=4):
        super().__init__()
        assert shapes == {"eye": (3, 36, 36), "flip": (2,)}
        self.layer = nn.Linear(3 + 2, width)

    def forward(self, seen):
        return self.layer(torch.cat([seen["eye"].mean((2, 3)) / 255, seen["flip"]], 1))


class Pooled(nn.Module):
    def __init__(self, shape):
        super().__init__()

    def forward(self, observations):
        return observations.mean(0, keepdim=True)


class Reader(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.lstm, self.dropout = nn.LSTM(1, 3, 2, batch_first=True, dropout=0.5), nn.Dropout()

    def forward(self, observations):
        return self.dropout(self.lstm(observations[:, :, None])[0][:, -1])
