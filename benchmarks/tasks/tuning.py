"""Tasks as people write them, in raw units. The defaults were tuned on these."""

import gymnasium
import numpy as np

from benchmarks.tasks.tabular import TabularTask, poisson


class Warehouse(TabularTask):
    """Order stock a day ahead. Demand follows the week, and each order has a fixed cost."""

    starts, actions, horizon = [(10, 0, day) for day in range(7)], 6, 182

    @staticmethod
    def observe(state):
        stock, arriving, day = state
        return [100 * stock, 100 * arriving, day]

    @staticmethod
    def outcomes(state, action):
        stock, arriving, day = state
        stock, order = min(stock + arriving, 50), 5 * action
        for demand, probability in poisson([4, 4, 5, 6, 9, 14, 2][day], 25):
            sold = min(stock, demand)
            reward = (
                1200 * sold
                - 700 * order
                - 2500 * (order > 0)
                - 60 * (stock - sold)
                - 300 * (demand - sold)
            )
            yield probability, (stock - sold, order, (day + 1) % 7), reward


class Battery(TabularTask):
    """Buy, hold or sell electricity for a week. Rewards are fractions of a euro."""

    starts, actions, horizon = [(0, 0, 2)], 3, 168

    @staticmethod
    def price(hour, level):
        day = 90 + 45 * np.sin((hour - 12) * np.pi / 12) + 35 * np.sin((hour - 4) * np.pi / 6)
        return day * (0.6, 0.8, 1.0, 1.3, 1.9)[level]

    @classmethod
    def observe(cls, state):
        charge, hour, level = state
        return [1000 * charge, hour, cls.price(hour, level)]

    @classmethod
    def outcomes(cls, state, action):
        charge, hour, level = state
        after = min(max(charge + action - 1, 0), 6)
        reward = (
            -(after - charge) * cls.price(hour, level) * (1.05 if after > charge else 0.95) / 1000
        )
        for change, probability in ((-1, 0.12), (0, 0.76), (1, 0.12)):
            yield probability, (after, (hour + 1) % 24, min(max(level + change, 0), 4)), reward


class Maintenance(TabularTask):
    """Run, service or replace a machine. A breakdown is rare and very costly."""

    starts, actions, horizon = [(0, 0)], 3, 300

    @staticmethod
    def observe(state):
        age, wear = state
        return [720 * age, 0.002 + 0.0005 * wear]

    @staticmethod
    def outcomes(state, action):
        age, wear = state
        if action == 2:
            yield 1.0, (0, 0), -30_000
        elif action == 1:
            yield 1.0, (min(age + 1, 60), max(wear - 4, 0)), -4_000
        else:
            fails, wears, income = 0.0004 * wear**2, 0.2 + age / 100, 3_000 - 150 * wear
            yield fails, (0, 0), -120_000
            yield (1 - fails) * wears, (min(age + 1, 60), min(wear + 1, 15)), income
            yield (1 - fails) * (1 - wears), (min(age + 1, 60), wear), income


class Courier(TabularTask):
    """Cross a river by its one bridge. It sees a latitude and longitude, and only arrival pays."""

    starts, actions, horizon = [(x, y) for x in range(3) for y in range(9)], 4, 60

    @staticmethod
    def observe(state):
        return [48.1 + 0.002 * state[0], 11.5 + 0.003 * state[1]]

    @staticmethod
    def outcomes(state, action):
        for move, (dx, dy) in enumerate(((1, 0), (-1, 0), (0, 1), (0, -1))):
            x, y = min(max(state[0] + dx, 0), 8), min(max(state[1] + dy, 0), 8)
            place = state if x == 4 and y != 2 else (x, y)
            yield (
                0.85 if move == action else 0.05,
                None if place == (7, 6) else place,
                place == (7, 6),
            )


class Fleet(gymnasium.Env):
    """Batteries in separate markets that report one total. The best is `size` times Battery's."""

    def __init__(self, size=10):
        self.batteries = [Battery() for _ in range(size)]
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3 * size,))
        self.action_space = gymnasium.spaces.MultiDiscrete([3] * size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        seeds = self.np_random.integers(2**31, size=len(self.batteries)).tolist()
        pairs = zip(self.batteries, seeds, strict=True)
        return np.concatenate([battery.reset(seed=seed)[0] for battery, seed in pairs]), {}

    def step(self, action):
        steps = [battery.step(part) for battery, part in zip(self.batteries, action, strict=True)]
        observations, rewards, _, truncations, _ = zip(*steps, strict=True)
        return np.concatenate(observations), sum(rewards), False, truncations[0], {}


class OtherUnits(gymnasium.Wrapper):
    """The task with observations times `factors` plus `offsets`, and rewards times `reward`."""

    def __init__(self, env, factors=1.0, offsets=0.0, reward=1.0):
        super().__init__(env)
        self.factors, self.offsets, self.factor = np.float32(factors), np.float32(offsets), reward
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return observation * self.factors + self.offsets, info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation * self.factors + self.offsets, reward * self.factor, *rest


def cartpole_in_large_units():
    return OtherUnits(
        gymnasium.make("CartPole-v1"), [1000, 1000, 57.3, 57.3], [2400, 0, 90, 0], 1000
    )


def cartpole_in_small_units():
    return OtherUnits(gymnasium.make("CartPole-v1"), [0.001, 0.001, 0.16, 0.16], reward=0.001)


def battery_rule(observation):
    """A rule of thumb: buy when the price is low, and sell when it is high."""
    return 2 if observation[2] < 70 else 0 if observation[2] > 110 else 1


def warehouse_rule(observation):
    """A rule of thumb: order 1,500 whenever less than 1,200 is in stock or on its way."""
    return 3 if observation[0] + observation[1] < 1200 else 0
