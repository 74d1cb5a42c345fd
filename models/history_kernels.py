"""Keeping, rebuilding and reading the memories that `models/history.py` describes.

A `Layout` is a `HistoryLayout` as a plain tuple. Actions are [row, branch].
"""

import numpy as np

from qsweep.compiler import kernel

Layout = tuple[int, np.ndarray, np.ndarray, int, int, np.ndarray]


@kernel
def remember(
    layout: Layout, memory: np.ndarray, observations: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """Each row's memory once it has acted on its observation."""
    steps, columns, _, outputs, _, rates = layout
    block = len(columns) + outputs
    result = np.zeros(memory.shape, memory.dtype)
    for row in range(len(memory)):
        before = memory[row]
        after = result[row]
        _write_step(columns, observations[row], actions[row], after)
        older = after[block:]
        for j in range((steps - 1) * block):
            older[j] = before[j]
        for index in range(len(rates)):
            old_sum = before[(steps + index) * block :]
            new_sum = after[(steps + index) * block :]
            for j in range(block):
                new_sum[j] = rates[index] * old_sum[j] + after[j]
    return result


@kernel
def _write_step(
    columns: np.ndarray, observation: np.ndarray, action: np.ndarray, block: np.ndarray
) -> None:
    """Write one step into a block of zeros."""
    for j in range(len(columns)):
        block[j] = observation[columns[j]]
    for output in action:
        block[len(columns) + output] = 1


@kernel
def recall(
    layout: Layout,
    rows: np.ndarray,
    rows_a_time: int,
    observations: np.ndarray,
    actions: np.ndarray,
    ages: np.ndarray,
    sums: np.ndarray,
) -> np.ndarray:
    """The memories that these rows of a replay buffer had when they acted.

    Args:
        rows_a_time: How many rows lie between one step of an agent and its next.
        observations: The buffer's observations. This and the arrays after it are rings of rows.
        ages: How many steps of its episode came before each row.
        sums: The part of each row's memory that follows its single steps.
    """
    steps, columns, _, outputs, _, _ = layout
    block = len(columns) + outputs
    memory = np.zeros((len(rows), steps * block + sums.shape[1]), sums.dtype)
    for i in range(len(rows)):
        row = rows[i]
        own_sums = memory[i, steps * block :]
        for j in range(sums.shape[1]):
            own_sums[j] = sums[row, j]
        for lag in range(min(steps, ages[rows[i]])):
            row += -rows_a_time if row >= rows_a_time else len(ages) - rows_a_time
            _write_step(columns, observations[row], actions[row], memory[i, lag * block :])
    return memory


@kernel
def centred(
    layout: Layout, memory: np.ndarray, observations: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    """The memories without the offsets of the values that have units.

    A single step is taken relative to the present observation, which shows a small change on a
    large value. The steps in a sum are taken relative to `centre`, which is their running mean.
    """
    steps, columns, is_measured, outputs, first_branch, rates = layout
    block = len(columns) + outputs
    result = memory.copy()
    measured = np.flatnonzero(is_measured)
    if not len(measured):
        return result
    for row in range(len(memory)):
        for index in range(steps + len(rates)):
            values = result[row, index * block :]
            # The flags of one branch add up to the total weight of the steps in this block.
            weight = 0.0
            for j in range(len(columns), len(columns) + first_branch):
                weight += values[j]
            for place in measured:
                column = columns[place]
                offset = observations[row, column] if index < steps else centre[column]
                values[place] -= weight * offset
    return result
