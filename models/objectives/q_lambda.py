"""Peng's Q(lambda) returns (Peng and Williams 1996), which PQN uses (Gallici et al. 2024)."""

import numpy as np


def lambda_returns(
    reward: np.ndarray,
    discount: np.ndarray,
    next_value: np.ndarray,
    ended: np.ndarray,
    trace_lambda: float,
) -> np.ndarray:
    """The first axis is time.

    A trace stops where an episode `ended`, so a truncated one bootstraps wholly from its own
    last observation and takes nothing from the episode after it.
    """
    returns = reward + discount * next_value
    if trace_lambda:
        carried = np.where(ended, 0, discount * np.float32(trace_lambda))
        for step in reversed(range(len(reward) - 1)):
            returns[step] += carried[step] * (returns[step + 1] - next_value[step])
    return returns
