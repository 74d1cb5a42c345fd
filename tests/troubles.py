"""Environments and a network that go wrong."""

import secrets

import gymnasium
import numpy as np
import torch


class Troubled(gymnasium.Env):
    """Ten steps an episode. `trouble` strikes at the fifth, if its seed is among `seeds`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, trouble=None, seeds=None, from_seed=0):
        self.trouble, self.seeds, self.from_seed = trouble, seeds, from_seed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.seed = 0, seed or 0
        self.place = (
            secrets.randbelow(1000) / 1000
            if self.trouble == "unseeded"
            else self.np_random.random()
        )
        return np.float32([self.place]), {}

    def step(self, action):
        self.steps += 1
        reward = float(action)
        if (
            self.steps == 5
            and self.seed >= self.from_seed
            and self.seed in (self.seeds or [self.seed])
        ):
            if self.trouble == "raises":
                raise ZeroDivisionError("the simulator broke")
            reward = {"nan": np.nan, "huge": 1e38}.get(self.trouble, reward)
        return np.float32([self.place]), reward, self.steps == 10, False, {}


class Brittle(torch.nn.Module):
    """A torso that passes the checks, and then fails on a batch of eight."""

    def __init__(self, shape):
        super().__init__()

    def forward(self, observations):
        if len(observations) == 8:
            raise RuntimeError("the torso broke")
        return observations
