"""Running statistics of observations and returns, from which a network's scales follow.

Replay holds raw observations and rewards, which are scaled when they are learned from. So an old
step and a new one are always in the same units, however late a larger value first appears.
"""

import math

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.history_kernels import centred
from qsweep.models.scaling import MAX_DEVIATIONS, Scaling
from qsweep.observation import Observation

SCALED_RETURN = 3.0
"""The size that the discounted return's root mean square is scaled to, or the largest reward if
that is more."""
SCALE_TOLERANCE = 1.25
"""The rewards' factor changes only once it is wrong by this ratio."""
LOG_BLOCK = 256
"""How many logged observations enter the statistics at a time."""


def add_observation(observation: Observation, memory: np.ndarray, scaling: Scaling) -> None:
    """Add the living agents' observations, and any state, to the statistics that are kept.

    Args:
        memory: Each row's memory before the observation, which counts if it is a history.
    """
    values = observation.values
    alive = observation.alive
    if alive is not None:
        values = values[alive]
        memory = memory[alive]
    _add_observations(values, scaling)
    if scale := scaling.history:
        if scaling.observations:
            memory = centred(scaling.layout, memory, values, scaling.observations.centre)
        add_values(memory, *scale)
    if scale := scaling.states:
        add_values(observation.state, *scale)  # type: ignore[arg-type]


def _add_observations(values: np.ndarray, scaling: Scaling) -> None:
    if scale := scaling.observations:
        add_values(values, *scale)
    if scale := scaling.table:
        rows = values[:, scaling.table_indices].reshape(-1, len(scale.centre))
        add_values(rows[rows.any(1)], *scale)


def add_log(
    observations: np.ndarray,
    reward: np.ndarray,
    bootstrap: np.ndarray,
    gamma: float,
    scaling: Scaling,
) -> None:
    """Add logged steps to the statistics, as if one environment had played them.

    Args:
        observations: The [row, value] observations, in the task's units.
        reward: Each step's reward, in the order of play.
        bootstrap: Each step's factor of the next value, as in a `Transition`.
        gamma: The discount.
        scaling: The scales to update in place.
    """
    if scaling.observations:
        # A glitch is bounded by the deviation of the blocks before its own.
        for first in range(0, len(observations), LOG_BLOCK):
            _add_observations(observations[first : first + LOG_BLOCK], scaling)
    if scaling.rewards:
        _add_rewards_in_turn(reward, bootstrap, float(gamma), *scaling.rewards)


@kernel
def add_values(
    values: np.ndarray,
    centre: np.ndarray,
    factor: np.ndarray,
    limit: np.ndarray,
    samples: np.ndarray,
    mean: np.ndarray,
    squared_deviations: np.ndarray,
    is_flag: np.ndarray,
) -> None:
    """Welford's update of each column's mean and variance, and the scale that follows from them."""
    samples_before = samples[0]
    samples[0] += len(values)
    for j in range(len(centre)):
        if limit[j] == np.inf:
            continue
        average = mean[j]
        squares = squared_deviations[j]
        furthest = MAX_DEVIATIONS * math.sqrt(squares / samples_before) if squares else np.inf
        for row in range(len(values)):
            value = np.float64(values[row, j])
            if value != 0 and value != 1:
                is_flag[j] = 0
            deviation = min(max(value - average, -furthest), furthest)
            shift = deviation * (1 / (samples_before + row + 1))
            average = average + shift
            squares = squares + deviation * (deviation - shift)
        mean[j] = average
        squared_deviations[j] = squares
        if not squares:
            # Nothing has been learned about a value that never changed, so it is not shown.
            centre[j] = average
            factor[j] = 0.0
        elif is_flag[j]:
            centre[j] = 0.0
            factor[j] = 1.0
        else:
            centre[j] = average
            factor[j] = math.sqrt(samples[0] / squares)


@kernel
def add_rewards(
    reward: np.ndarray,
    bootstrap: np.ndarray,
    gamma: float,
    returns: np.ndarray,
    factor: np.ndarray,
    samples: np.ndarray,
    mean_square_return: np.ndarray,
    largest_reward: np.ndarray,
    return_range: np.ndarray,
) -> float:
    """Add one step's rewards to the statistics, and move the rewards' factor if it is too far off.

    Returns what a network's outputs must be multiplied by, or 0 if no scale has changed. That is 1
    where only the range of returns has widened. A return runs on past a time limit, as the Q-values
    do. The arguments from `factor` on are the fields of a `RewardScale`. They and `returns` are
    updated in place.

    Args:
        reward: Each row's reward, in the task's units.
        bootstrap: Each row's factor of the next value, as in a `Transition`.
        gamma: The discount.
        returns: Each row's discounted return so far, and the lowest and the highest of any of its
            tails, as [row, 3].
    """
    was_known = largest_reward[0] > 0
    lowest = return_range[0]
    highest = return_range[1]
    squares = 0.0
    for row in range(len(reward)):
        step_reward = np.float64(np.float32(reward[row]))
        discount = np.float64(np.float32(gamma)) * bootstrap[row]
        total = returns[row, 0] + step_reward
        low = returns[row, 1] + step_reward
        high = returns[row, 2] + step_reward
        squares += total * total
        largest_reward[0] = max(largest_reward[0], abs(step_reward))
        lowest, highest = min(lowest, low), max(highest, high)
        if discount < 0:  # What one player can gain, the other can lose.
            lowest, highest = min(lowest, -highest), max(highest, -lowest)
        returns[row, 0] = discount * total
        returns[row, 1] = min(discount * low, discount * high, 0.0)
        returns[row, 2] = max(discount * low, discount * high, 0.0)
    samples[0] += len(reward)
    mean_square_return[0] += (squares - len(reward) * mean_square_return[0]) / samples[0]
    has_widened = lowest < return_range[0] or highest > return_range[1]
    return_range[0], return_range[1] = lowest, highest
    if not largest_reward[0]:
        return 0.0

    ideal_factor = SCALED_RETURN / max(math.sqrt(mean_square_return[0]), largest_reward[0])
    ratio = ideal_factor / factor[0] if was_known else 1.0
    if was_known and 1 / SCALE_TOLERANCE < ratio < SCALE_TOLERANCE:
        return 1.0 if has_widened else 0.0
    factor[0] = ideal_factor
    return ratio


@kernel
def _add_rewards_in_turn(
    reward: np.ndarray, bootstrap: np.ndarray, gamma: float, *scale: np.ndarray
) -> None:
    """Add the rewards as consecutive steps of one environment."""
    returns = np.zeros((1, 3))
    for row in range(len(reward)):
        add_rewards(reward[row : row + 1], bootstrap[row : row + 1], gamma, returns, *scale)
