"""A turn-based (AEC) PettingZoo game of two players with opposite rewards, as a `VectorEnv`.

A step is one move, and both teams see what the player to move sees. In self-play `PLAYER` makes
every move. Otherwise it has one seat, which alternates with the episode's seed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from qsweep.envs.actions import Actions, Layout
from qsweep.envs.adapters.masks import NAMES, find_mask, mask_warnings
from qsweep.envs.adapters.sequential import EnvErrors, SequentialVectorEnv
from qsweep.envs.vector import EnvSpec, TeamSpec
from qsweep.errors import UserError

PLAYER = "player"
OPPONENT = "opponent"
WAY_OUT = "Self-play needs that. Name the game's parallel_env instead, if it has one."


def is_turn_based(env: Any) -> bool:
    """Whether a PettingZoo environment has the turn-based (AEC) API."""
    return hasattr(env, "agent_iter")


def describe(env: Any, name: str, layout: Layout) -> EnvSpec:
    """The spec of a turn-based game, which must have two players with equal spaces.

    Args:
        name: The environment's name, for errors.
    """
    agents = env.possible_agents
    spaces = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
    if len(agents) != 2 or spaces[0] != spaces[1]:
        raise UserError(
            f"{name} is turn-based (AEC), but has not two players with equal spaces. {WAY_OUT}"
        )
    observation_space, action_space = spaces[0]
    actions = Actions.of(action_space, name, layout)
    with EnvErrors(name):
        env.reset(seed=0)
        observation = env.observe(env.agent_selection)
        info = env.infos[env.agent_selection]
        mask_name = find_mask(env, observation, info, actions)
    team = TeamSpec(
        agents=1,
        observation_space=observation_space,
        action_names=actions.names,
        actions=actions,
        masked=mask_name is not None,
        mask_name=mask_name or NAMES[0],
    )
    return EnvSpec(
        teams={PLAYER: team, OPPONENT: team},
        step_limit=None,
        frames_per_second=env.metadata.get("render_fps") or 2,
        warnings=tuple(mask_warnings(mask_name, env, observation, info)),
        turn_based=True,
    )


class TurnBasedVectorEnv(SequentialVectorEnv):
    """Instances of a turn-based game, in which each step is one move."""

    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: EnvSpec) -> None:
        super().__init__(name, make, count, spec)
        self._seen[OPPONENT] = self._seen[PLAYER]
        self._actions = spec.teams[PLAYER].actions
        self._seats = np.zeros(count, np.int64)
        self._returns = np.zeros(count)
        self._signs = np.ones(count, np.float32)

    def _reset_one(self, index: int, seed: int, **keywords: Any) -> None:
        self._seats[index] = seed % 2
        self._returns[index] = 0
        self._envs[index].reset(seed=seed, **keywords)
        self._show_turn(index)

    def _show_turn(self, index: int) -> None:
        env = self._envs[index]
        agent = env.agent_selection
        self._show(PLAYER, index, env.observe(agent), env.infos[agent])

    def _step_one(self, index: int, actions: list[int]) -> list[float]:
        env = self._envs[index]
        mover = env.agent_selection
        seat = mover if self.self_play else env.possible_agents[self._seats[index]]
        half = len(actions) // 2
        env.step(self._actions(actions[:half] if mover == seat else actions[half:]))
        rewards = env.rewards
        if abs(sum(rewards.values())) > 1e-6:
            raise UserError(
                f"{self._errors.name} paid {rewards}, so its rewards are not opposite. {WAY_OUT}"
            )
        self._show_turn(index)
        reward = float(rewards[seat])
        self._returns[index] += reward
        self._signs[index] = 1 if env.agent_selection == mover else -1
        terminated = any(env.terminations.values())
        truncated = any(env.truncations.values())
        done = terminated or truncated
        return [reward, -reward, terminated, terminated, done, truncated and not terminated]

    def value_signs(self) -> np.ndarray:
        return self._signs

    def metrics(self) -> dict[str, np.ndarray]:
        return super().metrics() | {
            "won": self._returns > 0,
            "lost": self._returns < 0,
            "moved_first": self._seats == 0,
        }
