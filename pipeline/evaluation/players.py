"""Teams that do not learn while they play: random, scripted or greedy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qsweep.envs.vector import VectorEnv
from qsweep.models.actor import Actor, Network
from qsweep.models.exploration import greedy, random_actions
from qsweep.observation import Observation
from qsweep.pipeline.config.schema import RANDOM, SCRIPTED
from qsweep.pipeline.task.devices import choose_backend
from qsweep.pipeline.task.policies import policy_for
from qsweep.pipeline.task.task import Task

Draws = Callable[[str], np.ndarray]
"""Gives a uniform draw in [0, 1) for each branch of each of a team's rows."""


class Player(ABC):
    @abstractmethod
    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        """Each row's action."""

    def start_episodes(self, where: np.ndarray) -> None:  # noqa: B027
        """It is told this before it acts. `where` has a flag for each environment."""

    def end_episodes(self, where: np.ndarray) -> None:  # noqa: B027
        """In scoring, these environments stand still from now on."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        pass


class GreedyPlayer(Player):
    q_values: np.ndarray
    """Those that it last acted on."""

    def __init__(self, network: Network) -> None:
        self._network, self._task = network, network.architecture.task
        self._actor, self._envs = Actor(network, self._task.agents), 1

    def act(
        self, envs: VectorEnv, observation: Observation, draws: Draws | None = None
    ) -> np.ndarray:
        # A stored policy may have been trained on observations of another precision.
        values = observation.values.astype(self._task.observation_dtype, copy=False)
        with self._network.without_noise():
            self.q_values = self._actor.step(values)
        mask = observation.mask if self._task.masked else None
        actions, _ = greedy(self.q_values, mask, self._task.edges)
        return actions.reshape(-1, *self._task.action_shape)

    def start_episodes(self, where: np.ndarray) -> None:
        if len(where) != self._envs:
            self._actor, self._envs = (
                Actor(self._network, len(where) * self._task.agents),
                len(where),
            )
        self._actor.start_episodes(where)

    def get_state(self) -> dict[str, Any]:
        return self._actor.get_state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._actor.set_state(state)


class FinalPlayer(GreedyPlayer):
    """A policy as it is scored: greedy, but for a chance of `evaluate.epsilon` in each branch."""

    def __init__(self, network: Network, task: Task, team: str) -> None:
        super().__init__(network)
        self._team, self._epsilon = team, task.config.evaluate.epsilon
        self._random_player = fixed_player(task, team, RANDOM)

    def act(
        self, envs: VectorEnv, observation: Observation, draws: Draws | None = None
    ) -> np.ndarray:
        actions = super().act(envs, observation)
        if not (self._epsilon and draws):
            return actions
        is_random = draws(self._team).reshape(actions.shape) < self._epsilon
        return np.where(is_random, self._random_player.act(envs, observation, draws), actions)


@dataclass(frozen=True)
class ScriptedPlayer(Player):
    team: str

    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        return envs.scripted_actions(self.team)


@dataclass(frozen=True)
class RandomPlayer(Player):
    team: str
    branches: tuple[int, ...]
    obeys_mask: bool

    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        mask = observation.mask if self.obeys_mask else None
        actions = random_actions(draws(self.team), mask, np.cumsum([0, *self.branches]))
        return actions.reshape(-1, len(self.branches)) if len(self.branches) > 1 else actions


def fixed_player(task: Task, team: str, kind: str) -> Player:
    if kind == SCRIPTED:
        return ScriptedPlayer(team)
    if kind == RANDOM:
        branches = task.spec.teams[team].actions.branches
        return RandomPlayer(team, branches, task.config.agent.use_action_mask)
    return GreedyPlayer(load_network(kind, task, team))


def load_network(source: str | Path | bytes, task: Task, team: str) -> Network:
    """A policy's network, to act with on the CPU."""
    policy = policy_for(source, task, team)
    return policy.network(choose_backend(policy.architecture, task.config.train))
