"""Vector environments as users write them, and the single environments that they must match."""

import warnings
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

MODES = [mode.value for mode in AutoresetMode]
ACTION_SPACES = {
    "discrete": spaces.Discrete(3, start=-1),
    "box": spaces.Box(-1, 1, (2,)),
    "parts": spaces.Dict(gear=spaces.Discrete(2), push=spaces.MultiDiscrete([2, 3])),
}


def named(name):
    return f"{__name__}:{name}"


class Walk(gymnasium.Env):
    """A walk that may end at any step. It raises an error for an action that its mask forbids."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, actions="discrete", text=False, render_mode=None):
        self.render_mode = render_mode
        self.action_space = ACTION_SPACES[actions]
        self.is_masked = actions == "discrete"
        parts = {"place": spaces.Box(-99, 99, (2,)), "time": spaces.Discrete(8, start=1)}
        self.observation_space = spaces.Dict(parts | ({"word": spaces.Text(5)} if text else {}))

    def answer(self):
        self.mask = np.int8(np.arange(3) != self.np_random.integers(3))
        observation = {"place": self.place.astype(np.float32), "time": self.time + 1}
        if "word" in self.observation_space.keys():  # noqa: SIM118
            observation["word"] = "east" if self.place[0] > 0 else "west"
        return observation, {"action_mask": self.mask} if self.is_masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=2) + (options or {}).get("start", 0)
        self.time = 0
        return self.answer()

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.is_masked or self.mask[action + 1]
        flat = spaces.flatten(self.action_space, action)
        push = float(flat @ np.arange(1, len(flat) + 1))
        self.place = self.place + push / 4
        self.time += 1
        terminated = bool(self.np_random.random() < 0.2)
        observation, info = self.answer()
        if terminated:
            info["distance"] = float(self.place[0])
        return observation, push - self.place[1], terminated, False, info

    def render(self):
        return np.full((8, 8, 3), 10 + 10 * self.time, np.uint8)


class NeedsSeveral(Walk):
    def __init__(self, num_envs=4):
        assert num_envs > 1
        super().__init__()


def single(**kwargs):
    return wrappers.TimeLimit(Walk(**kwargs), 6)


def of_instances(num_envs, mode="NextStep", is_async=False, **kwargs):
    kind = AsyncVectorEnv if is_async else SyncVectorEnv
    return kind([partial(single, **kwargs)] * num_envs, autoreset_mode=mode)


class Doubled(VectorWrapper):
    def step(self, actions):
        observations, rewards, *others = self.env.step(actions)
        return observations, 2 * rewards, *others


class Counters(VectorEnv):
    """A native vector. It observes a tag that no other episode has, the time, and the length.

    Episodes of an odd length terminate, and the others meet a time limit. Environment `i` has
    episodes of up to `2 + i * spread` steps. Each step pays the action plus 1.
    """

    single_observation_space = spaces.Box(0, np.inf, (3,))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs, mode="NextStep", spread=3, flaw=None, draws="own"):
        self.num_envs = num_envs
        self.mode = AutoresetMode(mode)
        self.metadata = {"autoreset_mode": self.mode}
        if flaw == "no mode":
            self.metadata = {}
        elif flaw == "says next step":
            self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.flaw = flaw
        self.draws = draws
        self.longest = 2 + spread * np.arange(num_envs)
        self.state = np.zeros((num_envs, 3), np.float32)
        self.ended = np.zeros(num_envs, bool)

    def start(self, where):
        draw = np.random.random if self.draws == "global" else self.np_random.random
        count = where.sum()
        lengths = 1 + np.floor(draw(count) * self.longest[where])
        self.state[where] = np.column_stack([draw(count), np.zeros(count), lengths])
        self.ended[where] = False

    def info(self):
        return {"length": self.state[:, 2].copy(), "goal": np.where(self.ended, 1, np.nan)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        everywhere = np.ones(self.num_envs, bool)
        obeys = "reset_mask" in (options or {}) and self.flaw != "ignores mask"
        self.start(options["reset_mask"] if obeys else everywhere)
        return self.state, self.info()  # It hands out its own state, as fast environments do.

    def step(self, actions):
        starts = self.ended & (self.mode is AutoresetMode.NEXT_STEP)
        assert self.flaw or self.mode is not AutoresetMode.DISABLED or not self.ended.any()
        self.state[:, 1] += 1
        self.start(starts)
        done = self.state[:, 1] >= self.state[:, 2]
        self.ended = done.copy()
        terminated = done & (self.state[:, 2] % 2 == 1)
        info = self.info()
        if self.mode is AutoresetMode.SAME_STEP:
            final = {"final_obs": self.state.copy(), "final_info": info}
            final.pop(self.flaw, None)
            self.start(done)
            info = self.info() | final
        return self.state, (actions + 1.0) * ~starts, terminated, done & ~terminated, info


class MaskByMethod(gymnasium.Wrapper):
    def action_masks(self):
        return np.ones(2, bool)


def cartpoles(num_envs, wrapper=None, **vector_kwargs):
    kinds = {"mask": MaskByMethod, "reward": wrappers.NormalizeReward}
    inner = [kinds.get(wrapper, wrappers.NormalizeObservation)] if wrapper else []
    mode = "async" if vector_kwargs else "sync"
    return gymnasium.make_vec("CartPole-v1", num_envs, mode, vector_kwargs, inner)


class Noisy(gymnasium.RewardWrapper):
    def __init__(self, env, source):
        super().__init__(env)
        self.source = source
        self.generator = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        if self.source == "seeded":
            self.generator = np.random.default_rng(seed)
        return super().reset(seed=seed, options=options)

    def reward(self, reward):
        return (np.random if self.source == "global" else self.generator).random()


def noisy(num_envs, source, is_async=False):
    kind = AsyncVectorEnv if is_async else SyncVectorEnv
    return kind([lambda: Noisy(single(), source)] * num_envs)


def always_two(num_envs):
    return Counters(2)


def single_with_a_size(num_envs=7):
    env = single()
    env.unwrapped.metadata = {"render_fps": num_envs}
    return env


def complaining(**kwargs):
    warnings.warn("a font is missing", stacklevel=1)
    return single(**kwargs)


def pool(num_envs, task="CartPole-v1", **config):
    import envpool

    return envpool.make_gymnasium(task, num_envs=num_envs, **config)


def towards_zero(observation, mask=None):
    """A rule for the discrete walk."""
    wanted = [-1, 0, 1] if observation["place"][0] > 0 else [1, 0, -1]
    return next(action for action in wanted if mask[action + 1])


def between_bins(observation):
    """A rule for the walk whose action is a Box."""
    return np.tanh(observation["place"])
