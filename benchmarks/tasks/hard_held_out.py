"""More tasks that need exploration, a choice among rows or a fine action. Never tune on them."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Knapsack(gymnasium.Env):
    """Load a van from 12 parcels. A row holds a parcel's kilograms and its fee, which is paid."""

    slots = 12

    def __init__(self):
        self.observation_space = spaces.Dict(
            parcels=spaces.Box(0, np.inf, (self.slots, 2), np.float32),
            room=spaces.Box(0, np.inf, (1,), np.float32),
            action_mask=spaces.MultiBinary(self.slots),
        )
        self.action_space = spaces.Discrete(self.slots)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.parcels = self.np_random.uniform([20, 5], [200, 90], (self.slots, 2))
        self.room = self.np_random.uniform(300, 600)
        return self.observe(), {}

    def observe(self):
        fits = (self.parcels[:, 0] > 0) & (self.parcels[:, 0] <= self.room)
        return {
            "parcels": self.parcels.astype(np.float32),
            "room": np.float32([self.room]),
            "action_mask": fits.astype(np.int8),
        }

    def step(self, action):
        kilograms, fee = self.parcels[action]
        self.parcels[action] = 0
        self.room -= kilograms
        observation = self.observe()
        return observation, float(fee), not observation["action_mask"].any(), False, {}


def knapsack_rule(observation):
    """A rule of thumb: the highest fee for each kilogram."""
    kilograms, fees = observation["parcels"].T
    return int(np.argmax(observation["action_mask"] * fees / np.maximum(kilograms, 1)))


class Safe(gymnasium.Env):
    """Turn a dial through 12 right positions of four. A wrong one starts again, and opening pays 1.

    It sees only how far the bolt has moved, in millimetres and with a little noise.
    """

    code = (2, 0, 3, 3, 1, 0, 2, 1, 1, 3, 0, 2)

    def __init__(self):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = 0
        self.time = 0
        return self.observe(), {}

    def observe(self):
        return np.float32([140 + 0.5 * self.right + self.np_random.normal(scale=0.02)])

    def step(self, action):
        self.right = self.right + 1 if action == self.code[self.right] else 0
        self.time += 1
        is_open = self.right == len(self.code)
        return self.observe(), float(is_open), is_open, self.time == 40, {}


class Throw(gymnasium.Env):
    """Throw one ball at a target in the wind. A miss by 3 m pays half, so the best is 1."""

    def __init__(self):
        self.observation_space = spaces.Box(np.float32([10, -5]), np.float32([60, 5]))
        self.action_space = spaces.Box(5, 30, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform([10, -5], [60, 5]).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        metres, wind = self.seen
        speed = action[0]
        miss = speed * (speed + 0.5 * wind) / 9.81 - metres
        return self.seen, float(1 / (1 + (miss / 3) ** 2)), True, False, {}
