"""Environments as other people write them. In `Sides`, naming the side that is shown pays 1."""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from pettingzoo import AECEnv, ParallelEnv


def other(name):
    return f"tests.envs.{'unseeded' if name == 'Unseeded' else 'others'}:{name}"


class Sides(gymnasium.Env):
    """An episode has this many steps, and without any it never ends."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, steps=1):
        self.steps = steps

    def draw(self):
        return int(self.np_random.integers(2))

    def show(self):
        return np.eye(2, dtype=np.float32)[self.side]

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.played, self.side = 0, self.draw()
        return self.show(), self.info()

    def step(self, action):
        reward = float(action == self.side)
        self.played, self.side = self.played + 1, self.draw()
        return self.show(), reward, self.played == self.steps, False, self.info()


def limited_inside(limit):
    return wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(Sides(None), limit))


class Unbounded(Sides):
    action_space = spaces.Box(0, np.inf, (1,))


class Masked(Sides):
    """The mask allows only the side that is shown."""

    def __init__(self, form):
        super().__init__(steps=6)
        self.form = form
        if form == "method":
            self.action_masks = self.flags
        if form == "observation":
            self.observation_space = spaces.Dict(mask=spaces.MultiBinary(2))

    def flags(self):
        return np.arange(2) == self.side

    def show(self):
        if self.form == "attribute":
            self.action_mask = self.flags().tolist()
        return {"mask": self.flags()} if self.form == "observation" else super().show()

    def info(self):
        return {
            "plural": {"action_masks": self.flags()},
            "late": {"action_mask": self.flags()} if self.played > 2 else {},
            "too late": {"action_mask": self.flags()} if self.np_random_seed > 1000 else {},
            "numbers": {"action_mask": [self.side]},
            "logits": {"action_mask": np.where(self.flags(), 0, -np.inf)},
            "unread": {"legal_moves": [self.side]},
        }.get(self.form, {})


def masked(form):
    return wrappers.RecordEpisodeStatistics(Masked(form))


def normalised(kind):
    inner = Sides()
    if kind == "rewards":
        return wrappers.TimeLimit(wrappers.NormalizeReward(inner), 9)
    if kind == "clipped rewards":
        return wrappers.ClipReward(wrappers.NormalizeReward(inner), -10, 10)
    wrapper = wrappers.NormalizeObservation(inner)
    wrapper.update_running_mean = kind != "frozen"
    return wrappers.TimeLimit(wrapper, 9)


class Remembers(Sides):
    resets = 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        return super().reset(seed=seed + self.resets)


class Camera(Sides):
    def __init__(self, dtype="float32", in_dict=False):
        super().__init__()
        self.in_dict, self.box = in_dict, spaces.Box(0, 1, (36, 36, 3), np.dtype(dtype).type)
        self.observation_space = spaces.Dict(eye=self.box) if in_dict else self.box

    def show(self):
        image = np.full(self.box.shape, self.side, self.box.dtype)
        return {"eye": image} if self.in_dict else image


class Licensed(Sides):
    open_now = 0

    def __init__(self, licences=1):
        if Licensed.open_now >= licences:
            raise RuntimeError("no licence is free")
        Licensed.open_now += 1
        super().__init__(steps=7)

    def close(self):
        Licensed.open_now -= 1


class Old(Sides):
    def __init__(self, flaw):
        super().__init__()
        self.flaw = flaw

    def reset(self, *, seed=None, options=None):
        start = super().reset(seed=seed)
        return start[0] if self.flaw == "no info" else start

    def step(self, action):
        return super().step(action)[:4]


class Oldest(Old):
    def reset(self):
        return super().reset()[0]


def old(flaw, wrapped):
    env = (Oldest if flaw == "no seed" else Old)(flaw)
    return wrappers.RecordEpisodeStatistics(env) if wrapped else env


def vectorised():
    return gymnasium.make_vec("CartPole-v1", 2)


def no_arguments():
    return gymnasium.make("CartPole-v1")


class Bids(ParallelEnv):
    """The higher bid wins 1 from the other. Players that are done stay in `agents`."""

    possible_agents = ("player_0", "player_1")
    spaces = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def __init__(self, rounds=(1, 1)):
        self.rounds = dict(zip(self.possible_agents, rounds, strict=True))

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.played = list(self.possible_agents), 0
        return self.each(np.ones(1, np.float32)), self.each({})

    def step(self, actions):
        self.played += 1
        won = float(np.sign(actions["player_0"] - actions["player_1"]))
        done = {agent: self.played >= last for agent, last in self.rounds.items()}
        rewards = {"player_0": won, "player_1": -won}
        return self.each(np.ones(1, np.float32)), rewards, done, self.each(False), self.each({})


class Mirror(Sides):
    """The image shows a side, and a flag says whether the other one pays."""

    observation_space = spaces.Dict(
        eye=spaces.Box(0, 255, (36, 36, 3), np.uint8), flip=spaces.Discrete(2)
    )

    def show(self):
        flip = int(self.np_random.integers(2))
        return {"eye": np.full((36, 36, 3), 255 * (self.side ^ flip), np.uint8), "flip": flip}


class Dials(Sides):
    """Only (side + 1, 2) pays, and it reports that as a success."""

    action_space = spaces.MultiDiscrete([2, 3], start=[1, 0])

    def step(self, action):
        assert self.action_space.contains(action)
        succeeds = action.tolist() == [self.side + 1, 2]
        return self.show(), float(succeeds), True, False, {"is_success": succeeds, "who": "me"}


class Pile(AECEnv):
    """Players take one or two counters in turn, and whoever takes the last one wins."""

    possible_agents, metadata = ("a", "b"), {"name": "pile"}
    spaces = spaces.Discrete(6), spaces.Discrete(2)

    def __init__(self, losers_reward=-1):
        self.losers_reward = losers_reward

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def observe(self, agent):
        return self.left

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.left = ["a", "b"], "a", 5
        self._tell()

    def step(self, action):
        assert action < self.left
        self.left -= action + 1
        self.agent_selection = "b" if self.agent_selection == "a" else "a"
        self._tell()

    def _tell(self):
        self.terminations = dict.fromkeys(self.agents, self.left == 0)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {"action_mask": [1, int(self.left > 1)]} for agent in self.agents}
        self.rewards = dict.fromkeys(self.agents, int(self.left == 0))
        self.rewards[self.agent_selection] *= self.losers_reward
