"""Tasks in awkward units. In `Sign`, each of ten steps shows a side and pays for naming it."""

import gymnasium
import numpy as np
from gymnasium import spaces


def task(name):
    return f"{__name__}:{name}"


class Sign(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, pay=1.0, wage=0.0, offset=0.0, dtype="float32", late=(1, 1)):
        """From an instance's 40th episode, values and rewards are multiplied by `late`."""
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), np.dtype(dtype).type)
        self.pay, self.wage, self.offset, self.late, self.episodes = pay, wage, offset, late, 0

    def draw(self):
        """The side, an account balance that does not matter, and a constant."""
        self.side = int(self.np_random.integers(2))
        shown = self.offset + (2 * self.side - 1) * self.sizes[0]
        values = [shown, self.np_random.uniform(9e4, 1.1e5), 42]
        return np.array(values, self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.episodes = 0, self.episodes + 1
        self.sizes = self.late if self.episodes >= 40 else (1, 1)
        return self.draw(), {}

    def step(self, action):
        reward = (self.wage + self.pay * (action == self.side)) * self.sizes[1]
        self.time += 1
        return self.draw(), reward, self.time == 10, False, {}


class Lottery(Sign):
    """Action 0 pays 2. Action 1 pays 100 one time in five, which is worth 20."""

    def step(self, action):
        reward = 100 * (self.np_random.random() < 0.2) if action else 2
        return self.draw(), reward, True, False, {}


def cartpole(values=1, rewards=1):
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: r * rewards)
    space = spaces.Box(-np.inf, np.inf, (4,))
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen * values, space)
