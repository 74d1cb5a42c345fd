"""The behaviour policy, which plays a team's network with exploration while it is trained."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qsweep.models import schedules
from qsweep.models.actor import Actor
from qsweep.models.config import MAX_HOLD, AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.exploration import EpsilonGreedy, greedy
from qsweep.models.learner import Streams
from qsweep.models.running_statistics import add_observation
from qsweep.models.schedules import Clock
from qsweep.observation import Observation

Rule = Callable[[np.ndarray, np.ndarray | None, np.ndarray, np.random.Generator], np.ndarray]
"""Chooses each row's action from the Q-values, the mask and epsilon."""


class Explorer:
    """Acts in `envs` environments, epsilon-greedily or by a user's `rule`."""

    max_q: np.ndarray
    """Each row's best allowed Q-value at the last step."""

    def __init__(
        self,
        network: DQN,
        config: AgentConfig,
        envs: int,
        streams: Streams,
        rule: Rule | None = None,
    ) -> None:
        task, epsilon = network.architecture.task, config.epsilon
        self._config, self._envs, self._rule = config, envs, rule
        self._scaling, self._is_masked = network.scaling, task.masked
        self._rows, self._generator = np.arange(envs * task.agents), streams("explore")
        self._epsilon_greedy = EpsilonGreedy(len(self._rows), epsilon.max_hold or MAX_HOLD)
        has_heads = network.architecture.config.heads > 1
        self.actor = Actor(network, len(self._rows), streams("heads") if has_heads else None)
        self.explored: np.ndarray | None = None
        """Where the last action was worse than the greedy one, if returns end there."""

        ends = np.full(envs, epsilon.end)
        if epsilon.actor_ends:
            ends = streams("actor-epsilon").choice(epsilon.actor_ends, envs, p=epsilon.actor_odds)
        self.epsilon = self._epsilon_ends = ends.repeat(task.agents)
        """Each row's chance of a random action at the last step."""
        self._epsilon_remaining: float | None = None

    def act(self, observation: Observation, clock: Clock) -> np.ndarray:
        remaining = schedules.epsilon_remaining(self._config.epsilon, clock, self._envs)
        if remaining != self._epsilon_remaining:
            self._epsilon_remaining, start = remaining, self._config.epsilon.start
            self.epsilon = remaining * start + (1 - remaining) * self._epsilon_ends
        add_observation(observation, self._scaling)
        q_values = self.actor.step(observation.values)
        mask = observation.mask if self._is_masked else None
        if self._rule:
            actions = self._rule(q_values, mask, self.epsilon, self._generator)
            self.max_q = greedy(q_values, mask)[1]
        else:
            actions, self.max_q = self._epsilon_greedy(
                q_values, mask, self.epsilon, self._generator
            )
        if self._config.n_step is None:
            self.explored = q_values[self._rows, actions] < self.max_q
        return actions

    def get_state(self) -> dict[str, Any]:
        return {"actor": self.actor.get_state(), "holds": self._epsilon_greedy.holds}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.actor.set_state(state["actor"])
        self._epsilon_greedy.holds[...] = state["holds"]
