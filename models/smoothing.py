"""Ordered actions, whose neighbouring values learn from each other.

Each Q-value is a fixed, weighted mean of the network's outputs, in which nearby values of the
action weigh most. A step's gradient thus reaches its neighbours, and a trend across many values is
learned from all of them together.
"""

from functools import cache, reduce

import numpy as np

from qsweep.models.batches import TaskSpec

MAX_OUTPUTS = 1024
"""The most outputs that are smoothed. The cost grows with their square."""
MIN_VALUES = 5
"""The fewest values of a part that is smoothed."""
OWN_SHARE = 0.02
"""The weight that an output has in its own Q-value, besides its part in the fitted lines."""
GAIN_A_REWARD = 0.5
"""The gain is this times the largest scaled reward, and at most 1."""


def smoothing_matrix(task: TaskSpec, gain: float) -> np.ndarray:
    """The [output, action] weights by which outputs become Q-values. Each action's add up to 1.

    Args:
        gain: The factor of the differences between Q-values. Where returns are far larger than
            any one reward, so are the optimiser's steps, and a low gain keeps them from drowning
            what one action changes.
    """
    weights = _weights(task.ordered_parts, is_factored=bool(task.branches))
    return (gain * weights + (1 - gain) / task.actions).astype(np.float32, order="C")


@cache
def _weights(parts: tuple[int, ...], is_factored: bool) -> np.ndarray:
    matrices = [_of_part(size).T for size in parts]
    if not is_factored:
        return reduce(np.kron, matrices)
    weights = np.zeros((sum(parts), sum(parts)))
    first = 0
    for matrix in matrices:
        stop = first + len(matrix)
        weights[first:stop, first:stop] = matrix
        first = stop
    return weights


def _of_part(size: int) -> np.ndarray:
    """The [value, output] weights of one part: the mean of local linear fits of many widths.

    Unlike a local average, a line keeps a trend right up to the ends, where the best value often
    is. Only whole numbers are summed, so the weights are the same on every CPU.
    """
    own = np.eye(size)
    if size < MIN_VALUES:
        return own
    values = np.arange(size)
    offsets = values - values[:, None]
    fits = []
    width = 2
    while width < 4 * size:
        nearness = np.maximum(width - np.abs(offsets), 0)
        first_moment = (nearness * offsets).sum(1, keepdims=True)
        second_moment = (nearness * offsets**2).sum(1, keepdims=True)
        fit = nearness * (second_moment - offsets * first_moment)
        fits.append(fit / fit.sum(1, keepdims=True))
        width *= 2
    return OWN_SHARE * own + (1 - OWN_SHARE) * sum(fits) / len(fits)
