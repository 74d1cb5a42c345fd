"""Tasks that need memory, a choice among rows or a fine action. Defaults were tuned on them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.tasks.tabular import TabularTask, poisson


class Sequencing(gymnasium.Env):
    """Choose which of up to 16 waiting jobs one machine does next.

    A row holds a job's minutes and its cost for each minute of delay.

    Smith's rule, `sequencing_rule`, is the best policy.
    """

    slots = 16

    def __init__(self):
        self.observation_space = spaces.Box(0, np.inf, (self.slots, 2), np.float32)
        self.action_space = spaces.Discrete(self.slots)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(8, self.slots + 1)
        self.jobs = np.column_stack(
            [60 ** self.np_random.random(count), self.np_random.uniform(1, 20, count)]
        ).astype(np.float32)
        return self.observe(), {}

    def observe(self):
        rows = np.zeros((self.slots, 2), np.float32)
        rows[: len(self.jobs)] = self.jobs
        return rows

    def action_masks(self):
        return np.arange(self.slots) < max(len(self.jobs), 1)

    def step(self, action):
        cost = self.jobs[action, 0] * self.jobs[:, 1].sum()
        self.jobs = np.delete(self.jobs, action, axis=0)
        return self.observe(), -float(cost), not len(self.jobs), False, {}


class SequencingAsSequence(Sequencing):
    """The same task, with the jobs as Gymnasium's Sequence space and no padding."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Sequence(
            spaces.Box(0, np.inf, (2,), np.float32), stack=True
        )

    def observe(self):
        return self.jobs.copy()


def sequencing_rule(jobs):
    return int(np.argmax(jobs[:, 1] / np.maximum(jobs[:, 0], 1e-9)))


class Dispatch(gymnasium.Env):
    """Two machines take a day's 60 jobs, and a change of family costs 9 minutes.

    The reward is minus the minutes that jobs spend here.

    A row holds a waiting job's minutes, its changeover on the free machine, its slack, its wait so
    far, the number of its family that wait, and whether the other machine is on that family.
    `late_share` is a side metric, which the reward knows only by `late_penalty`.
    """

    slots, changeover = 12, 9.0

    def __init__(self, late_penalty=0.0):
        self.late_penalty = late_penalty
        self.observation_space = spaces.Dict(
            jobs=spaces.Box(-np.inf, np.inf, (self.slots, 6), np.float32),
            shop=spaces.Box(-np.inf, np.inf, (3,), np.float32),
            action_mask=spaces.MultiBinary(self.slots),
        )
        self.action_space = spaces.Discrete(self.slots)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random
        arrivals, minutes = random.exponential(7.5, 60).cumsum(), random.lognormal(2.1, 0.7, 60)
        due = arrivals + minutes + random.uniform(40, 140, 60)
        self.coming = list(zip(arrivals, minutes, due, random.integers(3, size=60), strict=True))
        self.queue, self.now, self.late = [], 0.0, 0
        self.free_at, self.family = [0.0, 0.0], [-1, -1]
        self.advance()
        return self.observe(), {}

    def advance(self):
        """Move to the next decision, and return the minutes that jobs waited meanwhile."""
        self.machine = int(np.argmin(self.free_at))
        then = max(self.now, self.free_at[self.machine])
        if self.coming and not self.queue:
            then = max(then, self.coming[0][0])
        waited = len(self.queue) * (then - self.now)
        while self.coming and self.coming[0][0] <= then:
            waited += then - self.coming[0][0]
            self.queue.append(self.coming.pop(0))
        self.now = then
        return waited

    def observe(self):
        jobs, families = np.zeros((self.slots, 6), np.float32), [job[3] for job in self.queue]
        for row, (arrival, minutes, due, family) in enumerate(self.queue[: self.slots]):
            changeover = self.changeover * (family != self.family[self.machine])
            other = family == self.family[1 - self.machine]
            jobs[row] = (
                minutes,
                changeover,
                due - self.now - minutes,
                self.now - arrival,
                families.count(family),
                other,
            )
        shop = np.array(
            [len(self.queue), max(self.free_at) - self.now, len(self.coming)], np.float32
        )
        return {
            "jobs": jobs,
            "shop": shop,
            "action_mask": (np.arange(self.slots) < max(len(self.queue), 1)).astype(np.int8),
        }

    def step(self, action):
        _, minutes, due, family = self.queue.pop(int(action))
        minutes += self.changeover * (family != self.family[self.machine])
        self.free_at[self.machine], self.family[self.machine] = self.now + minutes, family
        is_late = self.now + minutes > due
        self.late += is_late
        reward = -(minutes + self.advance()) - self.late_penalty * is_late
        return self.observe(), float(reward), not self.queue, False, {"late_share": self.late / 60}


def dispatch_rule(observation):
    """A rule of thumb: the job that is done soonest, with its changeover counted three times."""
    jobs = observation["jobs"]
    return int(np.argmin(np.where(observation["action_mask"], jobs[:, 0] + 3 * jobs[:, 1], np.inf)))


class Restock(TabularTask):
    """An order takes three days to arrive, and only the shelf is seen.

    The agent must remember what it ordered.
    """

    starts, actions, horizon = [(8, 0, 0, 0)], 3, 100

    @staticmethod
    def observe(state):
        return [state[0]]

    @staticmethod
    def outcomes(state, action):
        stock, first, second, third = state
        stock, order = min(stock + first, 30), 8 * action
        for demand, odds in poisson(2, 8):
            sold = min(stock, demand)
            yield (
                odds,
                (stock - sold, second, third, order),
                10 * sold - 4 * order - 12 * (order > 0) - 0.5 * (stock - sold),
            )


class Dosing(gymnasium.Env):
    """Dose each of 20 batches by its flow and its acidity.

    Only a dose within a few percent of the right one pays, so the best is 20.
    """

    def __init__(self):
        self.observation_space = spaces.Box(np.float32([100, 5]), np.float32([400, 9]))
        self.action_space = spaces.Box(0, 50, (1,), np.float32)

    def draw(self):
        self.batch = self.np_random.uniform([100, 5], [400, 9]).astype(np.float32)
        return self.batch

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def step(self, action):
        right = self.batch[0] * (10 - self.batch[1]) / 45
        reward = float(np.exp(-(((action[0] - right) / 2.5) ** 2)))
        self.time += 1
        return self.draw(), reward, self.time == 20, False, {}


class Signpost(gymnasium.Env):
    """A sign at the start says which of two doors pays 1, and the doors are 30 steps away.

    Guessing gets 0.5.
    """

    def __init__(self):
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door, self.time = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.door - 1, 0]), {}

    def step(self, action):
        self.time += 1
        return (
            np.float32([0, self.time == 30]),
            float(self.time == 31 and action == self.door),
            self.time == 31,
            False,
            {},
        )


class Depot(gymnasium.Env):
    """1,000 days, and two goods.

    An order of up to 9 costs 8 + 2 a unit, and a unit in stock costs 1 a day, up to 60.

    Three units of each good are wanted one day in ten, and each that is missing costs 6. Never
    ordering gets -3,600, and is the best.
    """

    def __init__(self):
        self.observation_space = spaces.Box(0, np.inf, (2,), np.float32)
        self.action_space = spaces.MultiDiscrete([10, 10])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = np.zeros(2), 0
        return self.stock.astype(np.float32), {}

    def step(self, action):
        left = self.stock - 3 * (self.np_random.random(2) < 0.1)
        self.stock = np.minimum(np.maximum(left, 0) + action, 60)
        self.day += 1
        cost = np.sum(8 * (action > 0) + 2 * action + self.stock + 6 * np.maximum(-left, 0))
        return self.stock.astype(np.float32), -float(cost), self.day == 1000, False, {}
