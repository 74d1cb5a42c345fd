"""Cheap tasks whose size is an argument, for timing. They are not meant to be learned."""

import gymnasium
import numpy as np
from gymnasium import spaces

EPISODE_STEPS = 50


class Noise(gymnasium.Env):
    """Random observations from 0 to 1, and a reward that a subclass computes from them."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.seen = self.np_random.random(self.observation_space.shape, np.float32)
        return self.seen

    def step(self, action):
        reward = float(self.reward(action))
        self.time += 1
        return self.observe(), reward, False, self.time == EPISODE_STEPS, {}


class Sensors(Noise):
    """Name the highest of the first four readings."""

    def __init__(self, readings):
        self.observation_space = spaces.Box(0, 1, (readings,), np.float32)
        self.action_space = spaces.Discrete(4)

    def reward(self, action):
        return self.seen[action]


class Offers(Noise):
    """Pick a row of a table. Its first column is paid."""

    def __init__(self, rows, columns):
        self.observation_space = spaces.Box(0, 1, (rows, columns), np.float32)
        self.action_space = spaces.Discrete(rows)

    def reward(self, action):
        return self.seen[action, 0]


class Dials(Noise):
    """Turn each dial to the position, of five, that its reading shows."""

    def __init__(self, dials):
        self.observation_space = spaces.Box(0, 1, (dials,), np.float32)
        self.action_space = spaces.MultiDiscrete([5] * dials)

    def reward(self, action):
        return -np.abs(action / 4 - self.seen).mean()
