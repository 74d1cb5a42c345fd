"""Small tasks, each of which has one thing wrong with it or is easy to get wrong."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

import qsweep


class Sign(gymnasium.Env):
    """Ten times, name the sign of a number. The best is 10, and random play earns 5."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, offset=0.0):
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.deal(), {}

    def deal(self):
        self.side = int(self.np_random.integers(2))
        return np.float32([self.offset + (self.side - 0.5) * (1 + self.np_random.random())])

    def step(self, action):
        self.time, reward = self.time + 1, float(action == self.side)
        return self.deal(), reward, self.time == 10, False, {}


class Ramp(Sign):
    """After 30 episodes of an instance, the sign is hidden."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def deal(self):
        return super().deal() * (self.episodes <= 30)


class WalksThroughData(Sign):
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=self.episodes)


class Recall(Sign):
    """Name the sign before this one."""

    side = before = 0

    def reset(self, **options):
        self.side = 0
        return super().reset(**options)

    def deal(self):
        self.before = self.side
        return np.sign(super().deal())

    def step(self, action):
        before = self.before
        observation, _, *rest = super().step(action)
        return observation, float(action == before), *rest


class Lock(Sign):
    """It pays only for 30 right answers in a row, to signs that it does not show."""

    def step(self, action):
        self.time, is_right = self.time + 1, action == self.side
        return 0 * self.deal(), float(self.time == 30), not is_right or self.time == 30, False, {}


class Patience(Sign):
    """The action 0 earns 1 at once. Five of the action 1 in a row earn 20."""

    def deal(self):
        self.waited = self.waited if self.time else 0
        return np.float32([self.waited])

    def step(self, action):
        self.time, self.waited = self.time + 1, (self.waited + 1) % 5 * int(action)
        reward = 20.0 * (self.waited == 0) if action else 1.0
        return self.deal(), reward, False, self.time == 40, {}


class Costly(Sign):
    """Doing nothing is free, and all else loses money."""

    action_space = spaces.Discrete(4)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -float(action), *rest


class Market(Sign):
    """Take the better of two offers. Each episode adds a level of its own, which dwarfs them."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def deal(self):
        if not self.time:
            self.level = self.np_random.normal(0, 1.6)
        self.offers = self.np_random.uniform(-1, 1, 2)
        return np.float32([*self.offers, self.level / 4])

    def step(self, action):
        self.time, reward = self.time + 1, float(self.offers[action] + self.level)
        return self.deal(), reward, self.time == 5, False, {}


class Desk(Sign):
    """The sign is shown exactly, beside noise. Each observation is drawn anew."""

    observation_space = spaces.Box(-1, 1, (2,))

    def deal(self):
        self.side = int(self.np_random.integers(2))
        return np.float32([self.np_random.uniform(-1, 1), 2 * self.side - 1])


class Dose(Sign):
    """Give the amount that is shown. Only a close one pays, so the best is 10."""

    action_space = spaces.Box(0, 1, (1,))

    def deal(self):
        self.amount = self.np_random.random()
        return np.float32([self.amount])

    def step(self, action):
        self.time, reward = self.time + 1, np.exp(-(((action[0] - self.amount) / 0.08) ** 2))
        return self.deal(), float(reward), self.time == 10, False, {}


class Queue(Sign):
    """Pick one of twelve rows, which pays its first value."""

    observation_space, action_space = spaces.Box(-1, 1, (12, 2)), spaces.Discrete(12)

    def deal(self):
        self.rows = self.np_random.uniform(-1, 1, (12, 2)).astype(np.float32)
        return self.rows

    def step(self, action):
        self.time, reward = self.time + 1, float(self.rows[action, 0])
        return self.deal(), reward, self.time == 10, False, {}


def best_row(rows):
    return int(np.argmax(rows[:, 0]))


def first_action(observation):
    return 0


class PaysForErrors(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 1 - reward


class Idle(qsweep.Plugin):
    def reward(self, transition):
        return np.zeros(len(transition.reward))


class TwoRewards(Sign):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.float32([reward, -1]), *rest


class Slow(Sign):
    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


def needs_a_file():
    return Sign(np.loadtxt(open("prices-2024.csv")))  # noqa: PTH123
