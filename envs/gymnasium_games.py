"""Any Gymnasium environment with discrete actions, behind the `Games` interface."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from qsweep.envs.games import SOLO, GameSpec, TeamSpec
from qsweep.envs.one_by_one import OneByOneGames, blaming, count_actions, find_mask

LIFE_LOST = "qsweep_life_lost"
"""An `info` key: learning stops bootstrapping here, though the episode goes on."""


def describe(environment: gymnasium.Env[Any, Any], name: str, scaled: bool) -> GameSpec:
    """Plays a step to look for an action mask, so this instance is not one to train on."""
    count, first = count_actions(environment.action_space, name)
    with blaming(name):
        mask = find_mask(*environment.reset(seed=0))
        if mask is None:
            observation, *_, info = environment.step(first)
            mask = find_mask(observation, info)
    inner = environment.unwrapped
    meanings: list[str] = getattr(inner, "get_action_meanings", list)()
    names = meanings if len(meanings) == count else range(first, first + count)
    team = TeamSpec(
        agents=1,
        observation_space=environment.observation_space,
        action_names=tuple(map(str, names)),
        first_action=first,
        masked=mask is not None,
        stacked_frames=hasattr(inner, "qsweep_protocol"),
        scaled=scaled,
    )
    return GameSpec(
        {SOLO: team},
        environment.spec.max_episode_steps if environment.spec else None,
        getattr(inner, "qsweep_protocol", {}),
        environment.metadata.get("render_fps") or 30,
    )


class GymnasiumGames(OneByOneGames):
    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: GameSpec) -> None:
        super().__init__(name, [make() for _ in range(count)], spec)
        self._first_action = spec.teams[SOLO].first_action

    def _reset_slot(self, slot: int, seed: int) -> None:
        self._show(SOLO, slot, 0, *self._environments[slot].reset(seed=seed))

    def _step_slot(self, slot: int, actions: list[int]) -> tuple[list[Any], list[Any], bool, bool]:
        step = self._environments[slot].step(actions[0] + self._first_action)
        observation, reward, terminated, truncated, info = step
        self._show(SOLO, slot, 0, observation, info)
        return (
            [reward.item() if isinstance(reward, np.ndarray) else float(reward)],
            [bool(terminated or LIFE_LOST in info)],
            bool(terminated or truncated),
            bool(truncated and not terminated),
        )
