"""Choosing actions from [row, action] Q-values, within the action mask."""

import numpy as np

from qsweep.compiler import kernel


@kernel
def epsilon_greedy(
    q_values: np.ndarray, mask: np.ndarray | None, epsilon: np.ndarray, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's action, and its best allowed Q-value.

    `uniform` holds two draws in [0, 1) for each row: whether to explore, and which action to try.
    """
    actions, best_values = greedy(q_values, mask)
    explored = random_actions(uniform[1], q_values.shape[1], mask)
    for row in range(len(actions)):
        if uniform[0, row] < epsilon[row]:
            actions[row] = explored[row]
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
