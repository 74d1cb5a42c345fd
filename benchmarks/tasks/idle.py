"""Environments that do almost nothing, so that a step's time is what its caller adds."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces

EPISODE_STEPS = 100


class Flat(gymnasium.Env):
    """Eight numbers and three actions."""

    observation_space = spaces.Box(-1, 1, (8,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self):
        space = copy.deepcopy(self.observation_space)
        space.seed(0)
        self._observations = [space.sample() for _ in range(EPISODE_STEPS + 1)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._observations[0], {}

    def step(self, action):
        self._steps += 1
        return self._observations[self._steps], 1.0, self._steps == EPISODE_STEPS, False, {}


class Nested(Flat):
    """An observation and an action of several parts."""

    observation_space = spaces.Dict(
        {
            "day": spaces.Discrete(7),
            "prices": spaces.Box(0, 1, (6,), np.float32),
            "stock": spaces.MultiDiscrete([5, 5, 5]),
        }
    )
    action_space = spaces.MultiDiscrete([4, 4])
