"""Any Gymnasium environment with discrete actions, as a `VectorEnv`."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from qsweep.envs.adapters.sequential import Blame, SequentialVectorEnv, count_actions, find_mask
from qsweep.envs.vector import SOLO, EnvSpec, TeamSpec

LIFE_LOST = "qsweep_life_lost"
"""An `info` key: learning stops bootstrapping here, though the episode goes on."""

PASS_OBSERVATIONS_ON = (
    gymnasium.Wrapper,
    gymnasium.ActionWrapper,
    gymnasium.RewardWrapper,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
)
"""Wrappers whose `step` and `reset` call the inner one once, and return its observation."""


def wrappers_of(env: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Wrapper[Any, Any, Any, Any]]:
    """From the outermost to the innermost."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _passes_observations_on(wrapper: gymnasium.Env[Any, Any]) -> bool:
    return all(
        any(getattr(type(wrapper), call) is getattr(kind, call) for kind in PASS_OBSERVATIONS_ON)
        for call in ("step", "reset")
    )


def describe(env: gymnasium.Env[Any, Any], name: str, scaled: bool) -> EnvSpec:
    """Plays a step to look for an action mask, so this instance is not one to train on."""
    count, first = count_actions(env.action_space, name)
    with Blame(name):
        mask = find_mask(*env.reset(seed=0))
        if mask is None:
            observation, *_, info = env.step(first)
            mask = find_mask(observation, info)
    inner = env.unwrapped
    meanings: list[str] = getattr(inner, "get_action_meanings", list)()
    names = meanings if len(meanings) == count else range(first, first + count)
    is_atari = hasattr(inner, "qsweep_protocol")
    team = TeamSpec(
        agents=1,
        observation_space=env.observation_space,
        action_names=tuple(map(str, names)),
        first_action=first,
        masked=mask is not None,
        # Any other wrapper may skip or change frames, and then replay must keep whole stacks.
        stacked_frames=is_atari and all(map(_passes_observations_on, wrappers_of(env))),
        scaled=scaled,
    )
    return EnvSpec(
        {SOLO: team},
        env.spec.max_episode_steps if env.spec else None,
        getattr(inner, "qsweep_protocol", {}),
        env.metadata.get("render_fps") or 30,
    )


class GymnasiumVectorEnv(SequentialVectorEnv):
    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: EnvSpec) -> None:
        super().__init__(name, [make() for _ in range(count)], spec)
        self._first_action = spec.teams[SOLO].first_action

    def _reset_one(self, index: int, seed: int) -> None:
        self._show(SOLO, index, *self._envs[index].reset(seed=seed))

    def _step_one(self, index: int, actions: list[int]) -> list[float]:
        step = self._envs[index].step(actions[0] + self._first_action)
        observation, reward, terminated, truncated, info = step
        self._show(SOLO, index, observation, info)
        return [
            reward.item() if isinstance(reward, np.ndarray) else float(reward),
            bool(terminated or LIFE_LOST in info),
            bool(terminated or truncated),
            bool(truncated and not terminated),
        ]
