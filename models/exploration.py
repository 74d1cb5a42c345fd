"""Choosing actions from [row, action] Q-values, within the action mask."""

import numpy as np

from qsweep.compiler import kernel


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
