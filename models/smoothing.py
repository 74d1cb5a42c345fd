"""Ordered actions, whose neighbouring values learn from each other.

Each Q-value is a fixed, weighted mean of the network's outputs, in which nearby values of the
action weigh most. A step's gradient thus reaches its neighbours. The weights can be inverted, so
any Q-values can still be learned.
"""
import os
from functools import reduce

import numpy as np

from qsweep.models.batches import TaskSpec

MAX_OUTPUTS = 1024
"""The most outputs that are smoothed. The cost grows with their square."""
OWN_SHARE = float(os.environ.get("OWN", 0.1))
"""The weight that an output has in its own Q-value, besides its share of the means."""
WIDEST = float(os.environ.get("WIDEST", 1.0))


def smoothing_matrix(task: TaskSpec) -> np.ndarray:
    """The [output, action] weights by which outputs become Q-values, which add up to 1 for each."""
    matrices = [_of_part(size) for size in task.ordered_parts]
    if not task.branches:
        return np.ascontiguousarray(reduce(np.kron, matrices).T, np.float32)
    matrix = np.zeros((task.actions, task.actions), np.float32)
    for first, part in zip(task.edges, matrices, strict=False):
        matrix[first : first + len(part), first : first + len(part)] = part.T
    return matrix


def _of_part(size: int) -> np.ndarray:
    """The [value, output] weights of one part: a mix of triangles, each twice as wide as the last.

    Only whole numbers are summed, so the weights are the same on every CPU.
    """
    own = np.eye(size)
    values = np.arange(size)
    distances = np.abs(values[:, None] - values)
    means = []
    width = 2
    while width < size * WIDEST:
        triangles = np.maximum(width - distances, 0)
        means.append(triangles / triangles.sum(1, keepdims=True))
        width *= 2
    if not means:
        return own
    return OWN_SHARE * own + (1 - OWN_SHARE) * sum(means) / len(means)
