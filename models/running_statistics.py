"""Running statistics of observations and returns, and their use on what a network is given.

Replay holds raw observations and rewards, which are scaled when they are learned from. So an old
step and a new one are always in the same units, however late a larger value first appears.
"""

import math
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.batches import Batch, History
from qsweep.models.scaling import MAX_DEVIATIONS, ObservationScale, Scaling
from qsweep.observation import Observation

SCALED_RETURN = 3.0
"""The root mean square of the discounted return, or the largest reward if that is more."""
SCALE_TOLERANCE = 1.25
"""The rewards' factor changes only once it is wrong by this ratio."""
LOG_BLOCK = 256


def add_observation(observation: Observation, scaling: Scaling) -> None:
    if scale := scaling.observations:
        values, alive = observation.values, observation.alive
        _add_values(values if alive is None else values[alive], *scale)
    if scale := scaling.states:
        _add_values(observation.state, *scale)  # type: ignore[arg-type]


def add_log(
    observations: np.ndarray,
    reward: np.ndarray,
    bootstrap: np.ndarray,
    gamma: float,
    scaling: Scaling,
) -> None:
    """Take in logged steps as if one environment had played them."""
    if scale := scaling.observations:
        # A glitch is bounded by the deviation of the blocks before its own.
        for first in range(0, len(observations), LOG_BLOCK):
            _add_values(observations[first : first + LOG_BLOCK], *scale)
    if scaling.rewards:
        _add_rewards_in_turn(reward, bootstrap, np.float32(gamma), *scaling.rewards)


def scaled(batch: Batch[Any], scaling: Scaling) -> Batch[Any]:
    """The batch in the network's units."""
    observations, states = scaling.observations, scaling.states
    if not (observations or states or scaling.rewards):
        return batch
    observation, action, reward, discount, following, *others = batch
    if scaling.rewards:
        reward = reward * scaling.reward_factor
    if observations:
        observation = _standardised_inputs(observation, observations)
        following = _standardised_inputs(following, observations)
    # This runs for every update, where `_replace` would take longer than the arithmetic.
    batch = Batch(observation, action, reward, discount, following, *others)
    if not states:
        return batch
    state, next_state = (_standardised_inputs(x, states) for x in (batch.state, batch.next_state))
    return batch._replace(state=state, next_state=next_state)


def standardised(values: np.ndarray, scale: ObservationScale) -> np.ndarray:
    """[row, value] observations as the network reads them."""
    return _standardise(values, scale.centre, scale.factor, scale.limit)


def _standardised_inputs(inputs: Any, scale: ObservationScale) -> Any:
    if not isinstance(inputs, History):
        return None if inputs is None else standardised(inputs, scale)
    tracks = standardised(inputs.tracks.reshape(-1, len(scale.centre)), scale)
    return inputs._replace(
        present=standardised(inputs.present, scale), tracks=tracks.reshape(inputs.tracks.shape)
    )


@kernel
def _standardise(
    values: np.ndarray, centre: np.ndarray, factor: np.ndarray, limit: np.ndarray
) -> np.ndarray:
    result = np.empty(values.shape, np.float32)
    for row in range(len(values)):
        for j in range(len(centre)):
            result[row, j] = min(max((values[row, j] - centre[j]) * factor[j], -limit[j]), limit[j])
    return result


@kernel
def _add_values(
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
    before = samples[0]
    samples[0] += len(values)
    for j in range(len(centre)):
        if limit[j] == np.inf:
            continue
        average, squares = mean[j], squared_deviations[j]
        furthest = MAX_DEVIATIONS * math.sqrt(squares / before) if squares else np.inf
        for row in range(len(values)):
            value = np.float64(values[row, j])
            if value != 0 and value != 1:
                is_flag[j] = 0
            deviation = min(max(value - average, -furthest), furthest)
            shift = deviation * (1 / (before + row + 1))
            average, squares = average + shift, squares + deviation * (deviation - shift)
        mean[j], squared_deviations[j] = average, squares
        if not squares:
            # Nothing has been learned about a value that never changed, so it is not shown.
            centre[j], factor[j] = average, 0.0
        elif is_flag[j]:
            centre[j], factor[j] = 0.0, 1.0
        else:
            centre[j], factor[j] = average, math.sqrt(samples[0] / squares)


@kernel
def add_rewards(
    reward: np.ndarray,
    bootstrap: np.ndarray,
    gamma: np.float32,
    returns: np.ndarray,
    factor: np.ndarray,
    samples: np.ndarray,
    mean_square_return: np.ndarray,
    largest_reward: np.ndarray,
    return_range: np.ndarray,
) -> float:
    """Return what a network's outputs must be multiplied by, or 0 if no scale has changed.

    A return runs on past a time limit, as the Q-values do.
    """
    was_known, lowest, highest, squares = (
        largest_reward[0] > 0,
        return_range[0],
        return_range[1],
        0.0,
    )
    for row in range(len(reward)):
        paid, kept = np.float64(np.float32(reward[row])), np.float64(gamma) * bootstrap[row]
        whole, low, high = returns[row, 0] + paid, returns[row, 1] + paid, returns[row, 2] + paid
        squares += whole * whole
        largest_reward[0] = max(largest_reward[0], abs(paid))
        lowest, highest = min(lowest, low), max(highest, high)
        if kept < 0:  # What one player can gain, the other can lose.
            lowest, highest = min(lowest, -highest), max(highest, -lowest)
        returns[row, 0] = kept * whole
        returns[row, 1] = min(kept * low, kept * high, 0.0)
        returns[row, 2] = max(kept * low, kept * high, 0.0)
    samples[0] += len(reward)
    mean_square_return[0] += (squares - len(reward) * mean_square_return[0]) / samples[0]
    has_widened = lowest < return_range[0] or highest > return_range[1]
    return_range[0], return_range[1] = lowest, highest
    if not largest_reward[0]:
        return 0.0

    wanted = SCALED_RETURN / max(math.sqrt(mean_square_return[0]), largest_reward[0])
    ratio = wanted / factor[0] if was_known else 1.0
    if was_known and 1 / SCALE_TOLERANCE < ratio < SCALE_TOLERANCE:
        return 1.0 if has_widened else 0.0
    factor[0] = wanted
    return ratio


@kernel
def _add_rewards_in_turn(
    reward: np.ndarray, bootstrap: np.ndarray, gamma: np.float32, *scale: np.ndarray
) -> None:
    returns = np.zeros((1, 3))
    for row in range(len(reward)):
        add_rewards(reward[row : row + 1], bootstrap[row : row + 1], gamma, returns, *scale)
