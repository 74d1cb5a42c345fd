"""Exploration: the behaviour policy, and choosing actions from Q-values within the action mask.

The kernels take `TaskSpec.edges`, and keep actions flat: each branch's output, row after row.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models import schedules
from qsweep.models.actor import Actor, Network
from qsweep.models.batches import Streams
from qsweep.models.config import MAX_HOLD, AgentConfig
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
        network: Network,
        config: AgentConfig,
        envs: int,
        streams: Streams,
        rule: Rule | None = None,
    ) -> None:
        task = network.architecture.task
        epsilon = config.epsilon
        self._config = config
        self._envs = envs
        self._rule = rule
        self._scaling = network.scaling
        self._is_masked = task.masked
        rows = envs * task.agents
        self._edges = task.edges
        self._generator = streams("explore")
        self._shape = (rows, *task.action_shape)
        self._epsilon_greedy = EpsilonGreedy(rows, task.edges, epsilon.max_hold or MAX_HOLD)
        has_heads = network.architecture.config.heads > 1
        self.actor = Actor(network, rows, streams("heads") if has_heads else None)
        self.explored: np.ndarray | None = None
        """Flags the rows whose last action was worse than the greedy one, if returns end there."""

        ends = np.full(envs, epsilon.end)
        if epsilon.actor_ends:
            ends = streams("actor-epsilon").choice(epsilon.actor_ends, envs, p=epsilon.actor_odds)
        self.epsilon = self._epsilon_ends = ends.repeat(task.agents)
        """Each row's chance of a random action at the last step."""
        self._epsilon_remaining: float | None = None

    def act(self, observation: Observation, clock: Clock) -> np.ndarray:
        """Choose each row's action, and add the observation to the running statistics."""
        remaining = schedules.epsilon_remaining(self._config.epsilon, clock, self._envs)
        if remaining != self._epsilon_remaining:
            self._epsilon_remaining = remaining
            start = self._config.epsilon.start
            self.epsilon = remaining * start + (1 - remaining) * self._epsilon_ends
        add_observation(observation, self.actor.hidden_state, self._scaling)
        q_values = self.actor.step(observation.values)
        mask = observation.mask if self._is_masked else None
        if self._rule:
            actions = self._by_rule(self._rule, q_values, mask)
            self.max_q = greedy(q_values, mask, self._edges)[1]
            is_worse = _is_worse(q_values, actions, self.max_q)
        else:
            actions, self.max_q, is_worse = self._epsilon_greedy(
                q_values, mask, self.epsilon, self._generator
            )
        self.actor.record(observation.values, actions)
        if self._config.n_step is None:
            self.explored = is_worse
        return actions.reshape(self._shape)

    def _by_rule(self, rule: Rule, q_values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """The actions of a user's rule, which chooses in each branch as if it were the only one."""
        actions = []
        for first, stop in pairwise(self._edges.tolist()):
            allowed = None if mask is None else mask[:, first:stop]
            chosen = rule(q_values[:, first:stop], allowed, self.epsilon, self._generator)
            actions.append(first + chosen)
        return np.stack(actions, 1).ravel()

    def get_state(self) -> dict[str, Any]:
        """The actor's state and the random actions that are being held, for a checkpoint."""
        return {"actor": self.actor.get_state(), "holds": self._epsilon_greedy.holds}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        self.actor.set_state(state["actor"])
        self._epsilon_greedy.holds[...] = state["holds"]


class EpsilonGreedy:
    """Epsilon-greedy exploration that holds each random action for a while (Dabney et al. 2021).

    A hold of n steps has odds of n to the power -1.5, up to `max_hold`. Holds start at the rate
    that keeps the share of random steps at epsilon, and for the same reason outlast an episode.
    Each branch of a factored action explores by itself.
    """

    def __init__(self, rows: int, edges: np.ndarray, max_hold: int) -> None:
        self._edges = edges
        branches = rows * (len(edges) - 1)
        lengths = np.arange(1.0, max_hold + 1)
        odds = 1 / (lengths * np.sqrt(lengths))
        totals = odds.cumsum()
        self._cumulative_odds = totals / totals[-1]
        self._mean_hold = float((lengths * odds).cumsum()[-1] / totals[-1])
        self.holds = np.zeros((branches, 2), np.int64)
        """Each branch's held action, and for how many more steps it is held."""
        # A hold that can only last one step needs no draw for its length.
        self._draws = (2 if max_hold == 1 else 3, branches)

    def __call__(
        self,
        q_values: np.ndarray,
        mask: np.ndarray | None,
        epsilon: np.ndarray,
        generator: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's action, its best allowed Q-value, and whether the action is worth less."""
        uniform = generator.random(self._draws)
        return _epsilon_greedy(
            q_values,
            mask,
            self._edges,
            epsilon,
            uniform,
            self._cumulative_odds,
            self._mean_hold,
            self.holds,
        )


@kernel
def _epsilon_greedy(
    q_values: np.ndarray,
    mask: np.ndarray | None,
    edges: np.ndarray,
    epsilon: np.ndarray,
    uniform: np.ndarray,
    cumulative_odds: np.ndarray,
    mean_hold: float,
    holds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kernel of `EpsilonGreedy`, with flat actions. It updates `holds` in place.

    `uniform` holds each branch's draws: whether to explore, which action, and for how long.
    """
    actions, best_values = greedy(q_values, mask, edges)
    explored = random_actions(uniform[1], mask, edges)
    for i in range(len(actions)):
        row = i // (len(edges) - 1)
        action = holds[i, 0]
        steps = holds[i, 1]
        if not steps:
            # Holds that start with this chance make up a share epsilon of all steps.
            if uniform[0, i] >= epsilon[row] / (1 + (mean_hold - 1) * (1 - epsilon[row])):
                continue
            action = explored[i]
            steps = 1
            while uniform[-1, i] >= cumulative_odds[steps - 1]:
                steps += 1
        elif mask is not None and not mask[row, action]:
            action = explored[i]
        actions[i] = action
        holds[i, 0] = action
        holds[i, 1] = steps - 1
    return actions, best_values, _is_worse(q_values, actions, best_values)


@kernel
def _is_worse(q_values: np.ndarray, actions: np.ndarray, best_values: np.ndarray) -> np.ndarray:
    """Flag the rows whose action has a lower Q-value than their best."""
    return action_values(q_values, actions) < best_values


@kernel
def greedy(
    q_values: np.ndarray, mask: np.ndarray | None, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best allowed action, and its value.

    A tie goes to the first action. The action is an allowed one even if no value is finite.

    Args:
        q_values: The [row, output] Q-values.
        mask: The [row, output] flags of the allowed outputs, or None if all are allowed.
        edges: Where each branch of the outputs begins, and where the last one ends.
    """
    branches = len(edges) - 1
    actions = np.empty(len(q_values) * branches, np.int64)
    for row in range(len(q_values)):
        for branch in range(branches):
            best = -1
            for action in range(edges[branch], edges[branch + 1]):
                if mask is not None and not mask[row, action]:
                    continue
                if best < 0 or q_values[row, action] > q_values[row, best]:
                    best = action
            actions[row * branches + branch] = best
    return actions, action_values(q_values, actions)


@kernel
def action_values(q_values: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Each row's Q-value of its action, which is the mean over its branches."""
    branches = len(actions) // len(q_values)
    values = np.empty(len(q_values), np.float32)
    for row in range(len(q_values)):
        total = 0.0
        for i in range(row * branches, (row + 1) * branches):
            total += q_values[row, actions[i]]
        values[row] = total / branches
    return values


@kernel
def random_actions(uniform: np.ndarray, mask: np.ndarray | None, edges: np.ndarray) -> np.ndarray:
    """Turn a draw in [0, 1) for each branch of each row into equally likely allowed actions."""
    actions = np.empty(len(uniform), np.int64)
    for i in range(len(uniform)):
        row, branch = divmod(i, len(edges) - 1)
        first, stop = edges[branch], edges[branch + 1]
        if mask is None:
            actions[i] = first + int(uniform[i] * (stop - first))
        else:
            allowed = 0
            for action in range(first, stop):
                allowed += mask[row, action]
            to_skip = int(uniform[i] * allowed)
            for action in range(first, stop):
                if mask[row, action]:
                    if to_skip == 0:
                        actions[i] = action
                    to_skip -= 1
    return actions
