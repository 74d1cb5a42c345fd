"""The kernels that pick stored steps and gather them into a batch."""

from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.inputs import flat_inputs
from qsweep.models.novelty import Bonus
from qsweep.models.replay.returns import Rings, n_step_returns
from qsweep.models.scaling import Scale


@kernel
def uniform_slots(uniform: np.ndarray, first: int, count: int, slots: int) -> np.ndarray:
    """The slots that draws in [0, 1) pick among `count` from `first` on, in a ring of `slots`."""
    chosen = np.empty(len(uniform), np.int64)
    first = first % slots
    for i in range(len(uniform)):
        slot = first + int(uniform[i] * count)
        chosen[i] = slot if slot < slots else slot - slots
    return chosen


@kernel
def take_rows(matrix: np.ndarray, rows: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`matrix[rows]`, with the type of the array `like`.

    NumPy copies each row by a call of its own, which for a few values takes most of the time.
    """
    width = matrix.shape[1]
    taken = np.empty((len(rows), width), like.dtype)
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for j in range(width):
            taken[i, j] = matrix[row, j]
    return taken


@kernel
def draw_batch(
    uniform: np.ndarray,
    stored: tuple[int, int, int],
    observations: np.ndarray,
    actions: np.ndarray,
    next_observations: np.ndarray,
    rings: Rings,
    cells: np.ndarray | None,
    gamma: float,
    n_step: int,
    reward_scale: float,
    bonus: Bonus | None,
    scale: Scale | None,
    table: Any,
    reward_factor: float,
) -> tuple[np.ndarray, ...]:
    """The first five columns of a batch of equally likely steps, in the network's units.

    Each argument is one of `uniform_slots`, `n_step_returns` or `flat_inputs`, or a column.
    """
    slots = uniform_slots(uniform, *stored)
    by_branch = actions.reshape(len(actions), -1)
    gathered = (observations, by_branch, next_observations)
    returns, discount, last = n_step_returns(
        slots, rings, None, cells, gamma, n_step, reward_scale, bonus, gathered
    )
    before = take_rows(observations, slots, observations)
    after = take_rows(next_observations, last, observations)
    return (
        flat_inputs(before, None, scale, table, None),
        take_rows(by_branch, slots, actions).reshape((len(slots), *actions.shape[1:])),
        returns * np.float32(reward_factor),
        discount,
        flat_inputs(after, None, scale, table, None),
    )
