"""Proportional prioritisation (Schaul et al. 2016)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

BRANCHES = 16
"""A wide tree has few levels, and NumPy's cost is mostly by the level."""
SMALLEST_ERROR = 1e-6


class Priorities:
    """A sum tree for each member."""

    def __init__(self, members: int, size: int, alpha: float) -> None:
        self._alpha = alpha
        self._members = np.arange(members)[:, None]
        self._highest = np.ones(members)
        self._levels: list[np.ndarray] = []  # [member, parent, branch], from the leaves up
        while not self._levels or size > 1:
            size = -(-size // BRANCHES)
            self._levels.append(np.zeros((members, size, BRANCHES)))

    def admit(self, places: np.ndarray) -> None:
        """New steps get the highest priority so far, so that they are soon replayed."""
        self._set(places, self._highest[:, None])

    def retire(self, places: np.ndarray) -> None:
        self._set(places, np.zeros(1))

    def update(self, places: np.ndarray, errors: np.ndarray) -> None:
        # A diverged member must not break the sampling before it is noticed and stopped.
        sizes = np.nan_to_num(np.abs(errors), nan=1, posinf=1).astype(np.float64)
        priorities = (sizes + SMALLEST_ERROR) ** self._alpha
        self._highest = np.maximum(self._highest, priorities.max(1))
        self._set(places, priorities)

    def _set(self, places: np.ndarray, values: np.ndarray) -> None:
        for level in self._levels:
            places, branch = np.divmod(places, BRANCHES)
            level[self._members, places, branch] = values
            # Summed afresh, not adjusted, so that rounding errors cannot build up.
            values = level[self._members, places].sum(-1)

    def sample(self, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places and their priorities, for [member, draw] numbers in [0, 1)."""
        places = np.zeros(uniform.shape, np.int64)
        draws = np.arange(uniform.shape[1])
        for level in reversed(self._levels):
            children = level[self._members, places]
            ends = children.cumsum(-1)
            point = np.minimum(uniform * ends[..., -1], np.nextafter(ends[..., -1], 0))
            branch = (ends > point[..., None]).argmax(-1)
            chosen = children[self._members, draws, branch]
            uniform = np.maximum(1 - (ends[self._members, draws, branch] - point) / chosen, 0)
            places = places * BRANCHES + branch
        return places, chosen

    def get_state(self) -> dict[str, Any]:
        return {"highest": self._highest} | {str(i): level for i, level in enumerate(self._levels)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._highest = state["highest"]
        self._levels = [state[str(index)] for index in range(len(self._levels))]


def importance_weights(priorities: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """(N * P) ** -beta for [member, update, draw] priorities, scaled to a batch's largest."""
    ratios = priorities.min(-1, keepdims=True) / priorities
    # Not `**`, which takes a shortcut with other rounding when there is one member's exponent.
    return np.exp(np.log(ratios) * beta[:, None, None]).astype(np.float32)
