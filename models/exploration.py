"""Exploration: the behaviour policy, and choosing actions from Q-values within the action mask."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models import schedules
from qsweep.models.actor import Actor
from qsweep.models.batches import Streams
from qsweep.models.config import MAX_HOLD, AgentConfig
from qsweep.models.running_statistics import add_observation
from qsweep.models.schedules import Clock
from qsweep.observation import Observation

if TYPE_CHECKING:
    from qsweep.models.dqn import DQN

Rule = Callable[[np.ndarray, np.ndarray | None, np.ndarray, np.random.Generator], np.ndarray]
"""Chooses each row's action from the Q-values, the mask and epsilon."""


class Explorer:
    """Acts in `envs` environments, epsilon-greedily or by a user's `rule`."""

    max_q: np.ndarray
    """Each row's best allowed Q-value at the last step."""

    def __init__(
        self,
        network: "DQN",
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


class EpsilonGreedy:
    """Epsilon-greedy exploration that holds each random action for a while (Dabney et al. 2021).

    A hold of n steps has odds of n to the power -1.5, up to `max_hold`. Holds start at the rate
    that keeps the share of random steps at epsilon, and for the same reason outlast an episode.
    """

    def __init__(self, rows: int, max_hold: int) -> None:
        lengths = np.arange(1.0, max_hold + 1)
        odds = 1 / (lengths * np.sqrt(lengths))
        totals = odds.cumsum()
        self._cumulative_odds = totals / totals[-1]
        self._mean_hold = float((lengths * odds).cumsum()[-1] / totals[-1])
        self.holds = np.zeros((rows, 2), np.int64)
        """Each row's held action, and for how many more steps it is held."""
        self._draws = (2 if max_hold == 1 else 3, rows)

    def __call__(
        self,
        q_values: np.ndarray,
        mask: np.ndarray | None,
        epsilon: np.ndarray,
        generator: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's action, and its best allowed Q-value."""
        uniform, odds = generator.random(self._draws), self._cumulative_odds
        return _epsilon_greedy(q_values, mask, epsilon, uniform, odds, self._mean_hold, self.holds)


@kernel
def _epsilon_greedy(
    q_values: np.ndarray,
    mask: np.ndarray | None,
    epsilon: np.ndarray,
    uniform: np.ndarray,
    cumulative_odds: np.ndarray,
    mean_hold: float,
    holds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`uniform` holds each row's draws: whether to explore, which action, and for how long."""
    actions, best_values = greedy(q_values, mask)
    explored = random_actions(uniform[1], q_values.shape[1], mask)
    for row in range(len(actions)):
        action, steps = holds[row, 0], holds[row, 1]
        if not steps:
            if uniform[0, row] >= epsilon[row] / (1 + (mean_hold - 1) * (1 - epsilon[row])):
                continue
            action, steps = explored[row], 1
            while uniform[-1, row] >= cumulative_odds[steps - 1]:
                steps += 1
        elif mask is not None and not mask[row, action]:
            action = explored[row]
        actions[row], holds[row, 0], holds[row, 1] = action, action, steps - 1
    return actions, best_values


@kernel
def greedy(q_values: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The first best allowed action, and its value. It is allowed even if no value is finite."""
    actions, best_values = np.empty(len(q_values), np.int64), np.empty(len(q_values), np.float32)
    for row in range(len(q_values)):
        best = -1
        for action in range(q_values.shape[1]):
            if mask is not None and not mask[row, action]:
                continue
            if best < 0 or q_values[row, action] > q_values[row, best]:
                best = action
        actions[row], best_values[row] = best, q_values[row, best]
    return actions, best_values


@kernel
def random_actions(uniform: np.ndarray, count: int, mask: np.ndarray | None) -> np.ndarray:
    """Turn draws in [0, 1) into equally likely allowed actions, of `count` in all."""
    actions = np.empty(len(uniform), np.int64)
    for row in range(len(uniform)):
        if mask is None:
            actions[row] = int(uniform[row] * count)
        else:
            allowed = 0
            for action in range(count):
                allowed += mask[row, action]
            to_skip = int(uniform[row] * allowed)
            for action in range(count):
                if mask[row, action]:
                    if to_skip == 0:
                        actions[row] = action
                    to_skip -= 1
    return actions
