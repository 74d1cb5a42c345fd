"""Faults to plant in a healthy task: wrong params, and mistakes in an environment."""

from typing import Any

import gymnasium

import qsweep

STEPS = 100_000
"""The steps of a run in which a fault is planted."""


class PaysNothing(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 0.0


class Flickers(gymnasium.ObservationWrapper):
    """Its sensor fails two steps in three, and then shows the episode's first reading."""

    def reset(self, **options):
        self.first = None
        return super().reset(**options)

    def observation(self, observation):
        self.first = observation if self.first is None else self.first
        return observation if self.np_random.random() < 1 / 3 else self.first


class WearsOut(gymnasium.Wrapper):
    """After 1,000 steps of one instance, half of its actions are ignored in favour of others."""

    steps = 0

    def step(self, action):
        self.steps += 1
        is_worn = self.steps > 1000 and self.np_random.random() < 0.5
        return self.env.step(self.np_random.integers(self.action_space.n) if is_worn else action)


class IgnoresSeeds(gymnasium.Wrapper):
    """It counts through its episodes, as an environment does that walks through a data set."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return self.env.reset(seed=self.episodes)


class ResetsLate(qsweep.Plugin):
    """Of the 12,375 updates in `STEPS` steps, too few are left to learn the task again."""

    def after_update(self, learner):
        if learner.updates == 12_200:
            learner.reset(learner.online)


def _wrapped(name: str, train_only: bool = False) -> dict[str, Any]:
    return {"env.wrappers": [{"id": f"benchmarks.faults:{name}", "train_only": train_only}]}


FAULTS: dict[str, tuple[str, dict[str, Any]]] = {
    "one hidden unit": ("trivial_policy", {"model.hidden": [1]}),
    "a wrapper that drops the reward": ("no_reward", _wrapped("PaysNothing", train_only=True)),
    "gamma 0.5": ("short_horizon", {"agent.gamma": 0.5}),
    "a learning rate of 0.5": ("learning_rate_too_high", {"agent.learning_rate": 0.5}),
    "a learning rate of 2e-6": ("learning_rate_too_low", {"agent.learning_rate": 2e-6}),
    "gamma 1 without a target or LayerNorm": (
        "q_diverging",
        {"agent.gamma": 1, "agent.target": "none", "model.layer_norm": False, "agent.n_step": 1},
    ),
    "3,000 steps": (
        "still_improving",
        {"train.total_steps": 3000, "train.eval_every_steps": 500, "train.log_every_steps": 500},
    ),
    "a reset of the network near the end": (
        "collapse",
        {"agent.plugins": ["benchmarks.faults:ResetsLate"]},
    ),
    "random actions throughout": (
        "too_much_exploration",
        {"agent.epsilon.schedule": "constant", "agent.n_step": 10},
    ),
    "no random actions": (
        "too_little_exploration",
        {"agent.epsilon.start": 0, "agent.epsilon.end": 0},
    ),
    "raw observations": ("bad_scale", {"env.scale_observations": False}),
    "rewards times 1e-9": ("bad_scale", {"agent.reward_scale": 1e-9}),
    "a flickering sensor": ("needs_memory", _wrapped("Flickers") | {"model.history": 0}),
    "three hidden units": ("seeds_split", {"model.hidden": [3], "model.layer_norm": False}),
    "an environment that wears out": ("training_disagrees", _wrapped("WearsOut")),
    "an environment that ignores its seed": ("same_episodes", _wrapped("IgnoresSeeds")),
}
"""By name, the kind of finding that names each, and the params that plant it."""

AUTO_OFF = {
    "model.history": 0,
    "model.torso": "none",
    "model.ordered_actions": False,
    "agent.novelty": 0,
    "env.action_bins": 5,
}
"""The params that take from a hard task whatever `auto` would give it."""
