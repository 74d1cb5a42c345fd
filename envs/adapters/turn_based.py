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

PLAYER, OPPONENT = "player", "opponent"
WAY_OUT = "Self-play needs that. Name the game's parallel_env instead, if it has one."


def is_turn_based(env: Any) -> bool:
    return hasattr(env, "agent_iter")


def describe(env: Any, name: str, layout: Layout) -> EnvSpec:
    agents = env.possible_agents
    spaces = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
    if len(agents) != 2 or spaces[0] != spaces[1]:
        raise UserError(
            f"{name} is turn-based (AEC), but has not two players with equal spaces. {WAY_OUT}"
        )
    actions = Actions.of(spaces[0][1], name, layout)
    with EnvErrors(name):
        env.reset(seed=0)
        seen = (env, env.observe(env.agent_selection), env.infos[env.agent_selection])
        mask_name = find_mask(*seen, actions)
    team = TeamSpec(
        agents=1,
        observation_space=spaces[0][0],
        action_names=actions.names,
        actions=actions,
        masked=mask_name is not None,
        mask_name=mask_name or NAMES[0],
    )
    speed, warnings = env.metadata.get("render_fps") or 2, tuple(mask_warnings(mask_name, *seen))
    return EnvSpec({PLAYER: team, OPPONENT: team}, None, {}, speed, warnings, turn_based=True)


class TurnBasedVectorEnv(SequentialVectorEnv):
    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: EnvSpec) -> None:
        super().__init__(name, make, count, spec)
        self._seen[OPPONENT] = self._seen[PLAYER]
        self._actions = spec.teams[PLAYER].actions
        self._seats, self._returns = np.zeros(count, np.int64), np.zeros(count)
        self._signs = np.ones(count, np.float32)

    def _reset_one(self, index: int, seed: int) -> None:
        self._seats[index], self._returns[index] = seed % 2, 0
        self._envs[index].reset(seed=seed)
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
        self._returns[index] += (reward := float(rewards[seat]))
        self._signs[index] = 1 if env.agent_selection == mover else -1
        terminated, truncated = any(env.terminations.values()), any(env.truncations.values())
        ends = [terminated, terminated, terminated or truncated, truncated and not terminated]
        return [reward, -reward, *ends]

    def value_signs(self) -> np.ndarray:
        return self._signs

    def metrics(self) -> dict[str, np.ndarray]:
        outcomes = {"won": self._returns > 0, "lost": self._returns < 0}
        return super().metrics() | outcomes | {"moved_first": self._seats == 0}
