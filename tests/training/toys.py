"""Small made-up environments. Their ids are `toy("Name")`."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn


def toy(name):
    return f"{__name__}:{name}"


class Counter(gymnasium.Env):
    """Shows its episode's tag and step, in one buffer that it reuses. It takes no render_mode.

    Each step pays 1. An episode has 1 + seed % `longest` steps, and is truncated if that is odd.
    """

    observation_space = spaces.Box(0, np.inf, (2,))

    def __init__(self, longest=6, first_action=0, fault=None):
        self.action_space = spaces.Discrete(2, start=first_action)
        self.longest, self.fault, self.seen = longest, fault, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.seen[:] = 1 + seed % self.longest, (self.np_random.random(), 0)
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.seen[1] += 1
        fault = self.fault if self.seen[1] == 3 else None
        if fault == "raises":
            raise RuntimeError("the belt snapped")
        if fault == "observation":
            self.seen[0] = np.nan
        over, odd = self.seen[1] == self.length, self.length % 2 == 1
        return self.seen, np.nan if fault == "reward" else 1, over and not odd, over and odd, {}


class Chain(gymnasium.Env):
    """Three states in a row, in which to go back, go on or jump. Going on from the last ends it.

    Episodes start anywhere and are cut after two steps, so most values need a bootstrap at a time
    limit. Jumping to the end is allowed only from the last state, and so is learned only there.
    """

    LEADS_TO = np.array([[0, 1, 3], [0, 2, 3], [1, 3, 3]])
    REWARDS = np.array([[0, -0.2, 9], [0.1, 0, 9], [0, 0.5, 1.5]])
    ALLOWED = np.array([[False, True, False], [True, True, False], [True, True, True]])
    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.integers(3), 0
        return self._see()

    def _see(self):
        return np.eye(4, 3, dtype=np.float32)[self.state], {
            "action_mask": self.ALLOWED[self.state % 3]
        }

    def step(self, action):
        assert self.ALLOWED[self.state, action]
        reward, self.state = self.REWARDS[self.state, action], self.LEADS_TO[self.state, action]
        self.steps += 1
        observation, info = self._see()
        return observation, reward, self.state == 3, self.steps == 2, info


class Wayward(gymnasium.Env):
    """Ignores its seed. It allows one action at a time, and if `strict` raises on any other."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(7)
    ticks = itertools.count()

    def __init__(self, strict=False):
        self.strict = strict

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self._see()

    def _see(self):
        tick = next(self.ticks)
        self.allowed = np.random.default_rng(tick).integers(7)
        return np.float32([tick / 1000]), {"action_mask": np.arange(7) == self.allowed}

    def step(self, action):
        if self.strict and action != self.allowed:
            raise ValueError("illegal move")
        self.steps += 1
        observation, info = self._see()
        return observation, 1.0, self.steps == 30, False, info


class Composite(gymnasium.Env):
    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        [
            ("where", spaces.Discrete(3, start=-1)),
            ("speed", spaces.Box(0, 10, (2,))),
            ("action_mask", spaces.MultiBinary(3)),
        ]
    )

    def reset(self, *, seed=None, options=None):
        return {"action_mask": np.int8([0, 1, 1]), "speed": np.float32([5, 10]), "where": 1}, {}

    def step(self, action):
        assert action != 0
        return self.reset()[0], float(action), True, False, {}


class Lamp(gymnasium.Env):
    """A colour image with a bright patch on one side. Naming the side pays 1."""

    observation_space, action_space = spaces.Box(0, 255, (20, 20, 3), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, row = self.np_random.integers([2, 14])
        self.image = self.np_random.integers(60, size=(20, 20, 3), dtype=np.uint8)
        self.image[row : row + 6, 12 * self.side :][:, :8] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.side), True, False, {}


class OwnTorso(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Conv2d(shape[0], 3, 10, 10), nn.BatchNorm2d(3), nn.Dropout(), nn.Tanh())

    def forward(self, images):
        return super().forward(images / 255)


class Relay(ParallelEnv):
    """Runner 0 terminates after one step, 1 is truncated after two, and 2 after four.

    Each is paid its action. Like many a home-made game, it has no `metadata`.
    """

    def __init__(self):
        self.possible_agents = ["runner_0", "runner_1", "runner_2"]

    def observation_space(self, agent):
        return spaces.Box(0, 4, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def _see(self):
        return {agent: np.float32([int(agent[-1]), self.steps]) for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return self._see(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.steps += 1
        seen, leaving = self._see(), {1: "runner_0", 2: "runner_1", 4: "runner_2"}.get(self.steps)
        terminated = {agent: agent == leaving == "runner_0" for agent in actions}
        truncated = {agent: agent == leaving != "runner_0" for agent in actions}
        self.agents = [agent for agent in self.agents if agent != leaving]
        return seen, dict(actions), terminated, truncated, {agent: {} for agent in actions}


class Cue(gymnasium.Env):
    """Shows one of two cues, and then nothing for `delay` steps. Only the last action is paid.

    With `prompt`, the last observation says that it is the last.
    """

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(2)

    def __init__(self, delay=6, prompt=True):
        self.delay, self.prompt = delay, prompt

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.eye(3, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.time += 1
        seen = np.float32([0, 0, self.prompt and self.time == self.delay])
        over = self.time > self.delay
        return seen, over * (1.0 if action == self.cue else -1.0), over, False, {}


class Tanks(gymnasium.Env):
    """Two valves keep two levels near 0. The pump that was just used is masked, and lamps cost.

    Its arithmetic is exactly rounded, so it plays alike on every CPU.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Dict(
        lamps=spaces.MultiBinary(2),
        pump=spaces.Discrete(3, start=1),
        valves=spaces.Box(-1, 1, (2,)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels, self.pump, self.steps = self.np_random.random(2) - 0.5, 1, 0
        return self._see()

    def _see(self):
        mask = {"lamps": np.int8([1, 1, 1, 1]), "pump": np.int8(np.arange(1, 4) != self.pump)}
        return np.float32(self.levels), {"action_mask": mask}

    def step(self, action):
        assert self.action_space.contains(action) and action["pump"] != self.pump
        self.levels = self.levels + action["valves"] / 4
        self.pump, self.steps = action["pump"], self.steps + 1
        reward = -abs(self.levels[0]) - abs(self.levels[1]) - int(action["lamps"].sum()) / 8
        observation, info = self._see()
        return observation, reward, False, self.steps == 7, info


class Lock(gymnasium.Env):
    """Shows the number that each of three dials should have, and pays for each that has it."""

    observation_space = action_space = spaces.MultiDiscrete([5, 5, 3], start=[1, 0, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.code = self.np_random.integers([5, 5, 3]) + self.action_space.start
        return self.code, {}

    def step(self, action):
        return self.code, float((action == self.code).sum()), True, False, {}


class Queue(gymnasium.Env):
    """Serve up to five waiting jobs, one a step. Each job that waits costs its first number."""

    slots = 5

    def __init__(self):
        jobs = spaces.Sequence(spaces.Box(0, 99, (2,), np.float32), stack=True)
        self.observation_space = spaces.Dict(jobs=jobs, time=spaces.Box(0, 9, (1,), np.float32))
        self.action_space = spaces.Discrete(self.slots)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.jobs = np.float32(self.np_random.integers(99, size=(self.np_random.integers(2, 6), 2)))
        return self.show()

    def show(self):
        observation = {"jobs": self.jobs.copy(), "time": np.float32([self.time])}
        return observation, {"action_mask": np.arange(self.slots) < len(self.jobs)}

    def step(self, action):
        self.time += 1
        self.jobs = np.delete(self.jobs, action, 0)
        observation, info = self.show()
        return observation, -float(self.jobs[:, 0].sum()), not len(self.jobs), False, info
