"""History: the earlier steps of an episode, as further inputs of a network.

A *step* is the remembered values of an observation, and then a flag for each output that was
picked. A row's *memory* is a few blocks of that size, in the task's own units:

    the last step, the one before it, ...  and then  a sum of all steps for each of `RATES`

It is all zeros at an episode's start. Since nothing in it is learned, a batch needs no sequences.
`q_function.py` has the same arithmetic in PyTorch, and `history_kernels.py` has the kernels.
"""

from typing import NamedTuple, Self

import numpy as np

from qsweep.models.batches import TaskSpec

RATES = (0.9, 0.99)
"""What each sum is multiplied by at every step. A sum that never fades grows like a clock, and was
found to slow learning down."""
STEP_GAIN = 0.3
"""The standard deviation at which the network reads the values of a single step. Most of a history
is beside the point, and at full size it would drown the present observation."""
SUM_GAIN = 0.1
"""The same for a sum, by whose values the network could tell each episode from all others."""


class HistoryLayout(NamedTuple):
    """What a memory holds, and where."""

    steps: int
    """How many of the latest steps are kept one by one."""
    columns: np.ndarray
    """Where the remembered values lie in a flat observation."""
    is_measured: np.ndarray
    """A flag for each remembered value that has units."""
    outputs: int
    first_branch: int
    """How many outputs the first branch has. Each step picks exactly one of them."""
    rates: np.ndarray

    @classmethod
    def of(cls, steps: int, task: TaskSpec) -> Self:
        """The layout for `model.history: steps` on this task."""
        columns = np.flatnonzero(task.flags(task.remembered))
        return cls(
            steps=steps,
            columns=columns,
            is_measured=task.flags(task.standardised)[columns],
            outputs=task.actions,
            first_branch=int(task.edges[1]),
            rates=np.array(RATES),
        )

    @property
    def block(self) -> int:
        """The size of one step."""
        return len(self.columns) + self.outputs

    def gains(self) -> np.ndarray:
        """What each standardised value of a memory is multiplied by."""
        by_block = [STEP_GAIN] * self.steps + [SUM_GAIN] * len(self.rates)
        return np.array(by_block, np.float32).repeat(self.block)


def memory_size(steps: int, task: TaskSpec) -> int:
    """How many values a row's memory has, with `model.history: steps`."""
    block = sum(stop - start for start, stop in task.remembered) + task.actions
    return (steps + len(RATES)) * block if steps else 0


def memory_dtype(task: TaskSpec) -> str:
    """The type of a memory, which is wide enough for the observation's values."""
    return "float64" if task.observation_dtype == "float64" else "float32"
