"""Any Gymnasium environment, as a `VectorEnv`."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from qsweep.envs.actions import Actions, Layout
from qsweep.envs.adapters.masks import NAMES, find_mask, first_allowed, mask_warnings
from qsweep.envs.adapters.old_api import checked_reset, explaining_old_api
from qsweep.envs.adapters.sequential import EnvErrors, SequentialVectorEnv
from qsweep.envs.vector import SOLO, EnvSpec, TeamSpec
from qsweep.envs.wrappers import keeps_observations, time_limit
from qsweep.errors import UserError

LIFE_LOST = "qsweep_life_lost"
"""An `info` key: learning stops bootstrapping here, though the episode goes on."""


def describe(
    env: gymnasium.Env[Any, Any], name: str, layout: Layout, may_step: bool = True
) -> EnvSpec:
    """The spec of a Gymnasium environment. The instance is used up, and not one to train on.

    Args:
        name: The environment's name, for errors.
        may_step: Whether to play a step, which checks the reward and may show an action mask.
    """
    actions = Actions.of(env.action_space, name, layout)
    with EnvErrors(name), explaining_old_api(name):
        observation, info = checked_reset(env)
        mask_name = find_mask(env, observation, info, actions)
        if may_step:
            action = first_allowed(actions, mask_name, env, observation, info)
            observation, reward, _, _, info = env.step(action)
            rewards = np.asarray(reward).size
            if rewards != 1:
                raise UserError(
                    f"{name} pays {rewards} rewards a step, and DQN maximises one. Weigh them "
                    "into one number with a gymnasium.RewardWrapper in env.wrappers."
                )
            mask_name = mask_name or find_mask(env, observation, info, actions)
    inner = env.unwrapped
    meanings = tuple(map(str, getattr(inner, "get_action_meanings", list)()))
    is_atari = hasattr(inner, "qsweep_protocol")
    team = TeamSpec(
        agents=1,
        observation_space=env.observation_space,
        action_names=meanings if len(meanings) == actions.outputs else actions.names,
        actions=actions,
        masked=mask_name is not None,
        mask_name=mask_name or NAMES[0],
        # Any other wrapper may skip or change frames, and then replay must keep whole stacks.
        stacked_frames=is_atari and keeps_observations(env),
    )
    return EnvSpec(
        teams={SOLO: team},
        step_limit=time_limit(env),
        notes=getattr(inner, "qsweep_protocol", {}),
        frames_per_second=env.metadata.get("render_fps") or 30,
        warnings=tuple(mask_warnings(mask_name, env, observation, info)),
        probe_steps=int(may_step),
    )


class GymnasiumVectorEnv(SequentialVectorEnv):
    """Instances of a Gymnasium environment, whose agent is the one team `SOLO`."""

    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: EnvSpec) -> None:
        super().__init__(name, make, count, spec)
        self._actions = spec.teams[SOLO].actions
        space = self._actions.space
        self._outputs_are_actions = space["kind"] == "Discrete" and space["start"] == 0
        """Whether the action is a `Discrete` from 0, which needs no look-up."""

    def _reset_one(self, index: int, seed: int, **keywords: Any) -> None:
        self._show(SOLO, index, *self._envs[index].reset(seed=seed, **keywords))

    def _step_one(self, index: int, actions: list[int]) -> list[float]:
        action = actions[0] if self._outputs_are_actions else self._actions(actions)
        observation, reward, terminated, truncated, info = self._envs[index].step(action)
        self._show(SOLO, index, observation, info)
        if type(reward) is not float:
            reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
        if terminated:
            return [reward, 1.0, 1.0, 0.0]
        is_cut = 1.0 if truncated else 0.0
        return [reward, 1.0 if LIFE_LOST in info else 0.0, is_cut, is_cut]
