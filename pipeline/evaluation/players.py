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
from qsweep.pipeline.task.streams import stream
from qsweep.pipeline.task.task import Task

Draws = Callable[[str], np.ndarray]
"""A function that gives a uniform draw in [0, 1) for each branch of each of a team's rows."""


class Player(ABC):
    """A policy that chooses one team's actions, and does not learn."""

    name = "The policy"
    """What a warning calls it, at the start of a sentence."""

    @abstractmethod
    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        """Each row's action."""

    def can_be_stuck(self) -> bool:
        """Whether it would stay in a cycle for ever. One that draws random numbers might not."""
        return True

    def state_digest(self) -> str | None:
        """A digest of any state that the user's code plays by, or None if that cannot be seen."""
        return ""

    def overrule(self, actions: np.ndarray) -> None:  # noqa: B027
        """Note that these actions are played in place of those that `act` has just given."""

    def start_episodes(self, where: np.ndarray) -> None:  # noqa: B027
        """Prepare for new episodes, before acting. `where` has a flag for each environment."""

    def end_episodes(self, where: np.ndarray) -> None:  # noqa: B027
        """Note that these environments' episodes are over. In scoring, they now stand still."""

    def get_state(self) -> dict[str, Any]:
        """What the player remembers between steps."""
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Restore what `get_state` returned."""


class GreedyPlayer(Player):
    """A player that takes the action with the highest Q-value, without any noise."""

    q_values: np.ndarray
    """The Q-values that it last acted on."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._task = network.architecture.task
        self._actor = Actor(network, self._task.agents)
        self._envs = 1

    def act(
        self, envs: VectorEnv, observation: Observation, draws: Draws | None = None
    ) -> np.ndarray:
        # A stored policy may have been trained on observations of another precision.
        values = observation.values.astype(self._task.observation_dtype, copy=False)
        with self._network.without_noise():
            self.q_values = self._actor.step(values)
        mask = observation.mask if self._task.masked else None
        actions, _ = greedy(self.q_values, mask, self._task.edges)
        self._before_acting = (self._actor.hidden_state, values)
        self._actor.record(values, actions)
        return actions.reshape(-1, *self._task.action_shape)

    def overrule(self, actions: np.ndarray) -> None:
        self._actor.hidden_state, values = self._before_acting
        self._actor.record(values, actions)

    def start_episodes(self, where: np.ndarray) -> None:
        if len(where) != self._envs:
            self._actor = Actor(self._network, len(where) * self._task.agents)
            self._envs = len(where)
        self._actor.start_episodes(where)

    def get_state(self) -> dict[str, Any]:
        return self._actor.get_state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._actor.set_state(state)


class FinalPlayer(GreedyPlayer):
    """A policy as it is scored: greedy, but for a chance of `evaluate.epsilon` in each branch."""

    def __init__(self, network: Network, task: Task, team: str) -> None:
        super().__init__(network)
        self._team = team
        self._epsilon = task.config.evaluate.epsilon
        self._random_player = fixed_player(task, team, RANDOM)

    def act(
        self, envs: VectorEnv, observation: Observation, draws: Draws | None = None
    ) -> np.ndarray:
        actions = super().act(envs, observation)
        if not (self._epsilon and draws):
            return actions
        is_random = draws(self._team).reshape(actions.shape) < self._epsilon
        actions = np.where(is_random, self._random_player.act(envs, observation, draws), actions)
        self.overrule(actions)
        return actions

    def can_be_stuck(self) -> bool:
        return not self._epsilon


@dataclass(frozen=True)
class ScriptedPlayer(Player):
    """A player that follows the environment's own script for its team."""

    team: str

    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        return envs.scripted_actions(self.team)


@dataclass(frozen=True)
class RandomPlayer(Player):
    """A player that chooses at random in each branch of the action."""

    team: str
    branches: tuple[int, ...]
    obeys_mask: bool

    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        mask = observation.mask if self.obeys_mask else None
        actions = random_actions(draws(self.team), mask, np.cumsum([0, *self.branches]))
        return actions.reshape(-1, len(self.branches)) if len(self.branches) > 1 else actions

    def can_be_stuck(self) -> bool:
        return False


class SelfSeededPlayer(RandomPlayer):
    """A random player that draws from a generator of its own, and not from the episodes'."""

    def __init__(self, player: RandomPlayer, generator: np.random.Generator) -> None:
        super().__init__(player.team, player.branches, player.obeys_mask)
        self._generator = generator

    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        count = len(observation.values) * len(self.branches)
        return super().act(envs, observation, lambda team: self._generator.random(count))


def random_play(task: Task, seed: int) -> dict[str, Player]:
    """The players of the random baseline for a training seed, one for each learned team.

    Where all seeds play the same cases, each still gets other random actions. Otherwise a verdict
    would take one lucky or unlucky draw for random play's true score.
    """
    players: dict[str, Player] = {}
    for team in task.learned:
        players[team] = player = _random_player(task, team)
        if task.cases:
            players[team] = SelfSeededPlayer(player, stream(seed, f"random play/{team}"))
    return players


def _random_player(task: Task, team: str) -> RandomPlayer:
    branches = task.spec.teams[team].actions.branches
    return RandomPlayer(team, branches, task.config.agent.use_action_mask)


def fixed_player(task: Task, team: str, kind: str) -> Player:
    """The player for a team. `kind` is `SCRIPTED`, `RANDOM` or the path of a policy."""
    if kind == SCRIPTED:
        return ScriptedPlayer(team)
    if kind == RANDOM:
        return _random_player(task, team)
    return GreedyPlayer(load_network(kind, task, team))


def load_network(source: str | Path | bytes, task: Task, team: str) -> Network:
    """A policy's network, to act with on the CPU."""
    policy = policy_for(source, task, team)
    return policy.network(choose_backend(policy.architecture, task.config.train))
