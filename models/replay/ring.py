"""State that lets a checkpoint write only what changed, and state that loses members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Ring:
    """A [member, row, ...] array whose rows are written in turn, round and round."""

    array: np.ndarray
    written: int
    unsettled: int
    """How many of the latest rows may still be changed."""

    def version(self, start: int, stop: int) -> int:
        """A number that changes whenever these rows may have; 0 if none was ever written."""
        if self.written <= start:
            return 0
        rows = self.array.shape[1]
        lap_start = (self.written - 1 - start) // rows * rows
        return min(self.written, lap_start + stop + self.unsettled)


def keep_members(state: Any, members: Sequence[int]) -> Any:
    """A learner's state for some of its members, in rising order. It takes over the arrays.

    In such a state, arrays and lists lead with the member axis and all else is shared.
    """
    if isinstance(state, dict):
        return {key: keep_members(value, members) for key, value in state.items()}
    if isinstance(state, list):
        return [state[member] for member in members]
    if isinstance(state, Ring):
        keep_members(state.array[:, : state.written], members)
        return replace(state, array=state.array[: len(members)])
    if isinstance(state, np.ndarray):
        # In place, since a copy of a replay might not fit.
        for new, old in enumerate(members):
            if new != old:
                state[new] = state[old]
        return state[: len(members)]
    return state
