"""Proportional prioritisation (Schaul et al. 2016)."""

import math

import numpy as np

from qsweep import portable
from qsweep.compiler import kernel

MIN_ERROR = 1e-6


class Priorities:
    """A sum tree: node `i` is the sum of nodes `2i` and `2i + 1`, and the leaves are the slots."""

    def __init__(self, size: int, alpha: float) -> None:
        self._alpha = float(alpha)
        self._tree = np.zeros(2 << (size - 1).bit_length())
        self.leaves = self._tree[len(self._tree) // 2 :][:size]
        self.highest = 1.0

    def admit(self, slots: np.ndarray) -> None:
        """Give new steps the highest priority so far, so that they are soon replayed."""
        self.set(slots, np.full(len(slots), self.highest))

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        """Give these slots the priorities that follow from their errors."""
        priorities = _priorities(errors.astype(np.float64), self._alpha)
        self.highest = float(priorities.max(initial=self.highest))
        self.set(slots, priorities)

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """Give these slots exactly these priorities. A slot with 0 is never sampled."""
        _set(self._tree, slots, priorities)

    def sample(self, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Slots and their priorities, for draws in [0, 1)."""
        slots = _sample(self._tree, uniform)
        return slots, self.leaves[slots]


@kernel
def _priorities(errors: np.ndarray, alpha: float) -> np.ndarray:
    priorities = np.empty(len(errors))
    for i in range(len(errors)):
        # A diverged run must not break the sampling before it is noticed and stopped.
        size = abs(errors[i]) if math.isfinite(errors[i]) else 1.0
        priorities[i] = portable.power(size + MIN_ERROR, alpha)
    return priorities


@kernel
def _set(tree: np.ndarray, slots: np.ndarray, priorities: np.ndarray) -> None:
    for i in range(len(slots)):
        node = len(tree) // 2 + slots[i]
        tree[node] = priorities[i]
        while node > 1:
            node //= 2
            # A node is summed again, not adjusted, so that rounding errors cannot build up.
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def _sample(tree: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    slots = np.empty(len(uniform), np.int64)
    for i in range(len(uniform)):
        node = 1
        point = uniform[i] * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if point >= tree[node] and tree[node + 1] > 0:
                point = point - tree[node]
                node = node + 1
        slots[i] = node - len(tree) // 2
    return slots


@kernel
def importance_weights(priorities: np.ndarray, beta: float) -> np.ndarray:
    """(N * P) ** -beta for [batch, draw] priorities, divided by the largest in each batch."""
    weights = np.empty(priorities.shape, np.float32)
    for batch in range(len(priorities)):
        lowest = math.inf
        for priority in priorities[batch]:
            lowest = min(lowest, priority)
        for draw in range(priorities.shape[1]):
            weights[batch, draw] = portable.power(lowest / priorities[batch, draw], beta)
    return weights
