"""Turning observations and batches from the task's own units into a network's."""

from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.batches import Batch, History
from qsweep.models.history_kernels import centred
from qsweep.models.scaling import NOT_PADDING, ObservationScale, Scale, Scaling

FEW_VALUES = 8
"""Over rows of at most this many values, a loop is quicker if it goes column by column."""


def scaled(batch: Batch[Any], scaling: Scaling) -> Batch[Any]:
    """The batch in the network's units, with any memory as a part of its observations."""
    states = scaling.states
    if not (scaling.observations or states or scaling.rewards or scaling.history):
        return batch
    observation, action, reward, discount, next_observation, *others, memory, next_memory = batch
    if scaling.rewards:
        reward = reward * scaling.reward_factor
    observation = _batch_inputs(observation, memory, scaling)
    if next_observation is not None:
        next_observation = _batch_inputs(next_observation, next_memory, scaling)
    # This runs for every update, where `_replace` would take longer than the arithmetic.
    batch = Batch(observation, action, reward, discount, next_observation, *others)
    if not states:
        return batch
    state = None if batch.state is None else standardised(batch.state, states)
    next_state = None if batch.next_state is None else standardised(batch.next_state, states)
    return batch._replace(state=state, next_state=next_state)


def _batch_inputs(inputs: Any, memory: np.ndarray | None, scaling: Scaling) -> Any:
    if not isinstance(inputs, History):
        return network_inputs(inputs, memory, scaling)
    if not (scale := scaling.observations):
        return inputs
    tracks = standardised(inputs.tracks.reshape(-1, len(scale.centre)), scale)
    return inputs._replace(
        present=standardised(inputs.present, scale), tracks=tracks.reshape(inputs.tracks.shape)
    )


def network_inputs(observations: np.ndarray, memory: Any, scaling: Scaling) -> np.ndarray:
    """What a network reads: the observations in its own units, and then any history.

    Args:
        memory: Each row's memory, which is read only if it is a history.
    """
    if not (scaling.observations or scaling.history):
        return observations
    return flat_inputs(observations, memory if scaling.history else None, *scaling.for_kernels)


def standardised(values: np.ndarray, scale: ObservationScale) -> np.ndarray:
    """Scale [row, value] values by their statistics."""
    return flat_inputs(values, None, scale[:3], None, None)


@kernel
def flat_inputs(
    observations: np.ndarray, memory: Any, scale: Scale | None, table: Any, history: Any
) -> np.ndarray:
    """The kernel of `network_inputs`. The last three arguments are `Scaling.for_kernels`."""
    rows, size = observations.shape
    inputs = np.empty((rows, size if history is None else size + memory.shape[1]), np.float32)
    if scale is None:
        for row in range(rows):
            for j in range(size):
                inputs[row, j] = observations[row, j]
    else:
        _standardise(observations, scale, inputs, np.uint64(0))
    if table is not None:
        _standardise_table(observations, table[0], table[1], inputs)
    if history is not None:
        layout, history_scale, gains = history
        if scale is not None:
            memory = centred(layout, memory, observations, scale[0])
        _standardise(memory, history_scale, inputs, np.uint64(size))
        for row in range(rows):
            remembered = inputs[row, size:]
            for j in range(len(gains)):
                remembered[j] *= gains[j]
    return inputs


@kernel
def _standardise(values: np.ndarray, scale: Scale, result: np.ndarray, first: np.uint64) -> None:
    """Write the scaled values into `result`, from its column `first` on."""
    centre, factor, limit = scale
    if len(centre) > FEW_VALUES:
        for row in range(len(values)):
            for j in range(len(centre)):
                deviation = _deviation(values[row, j], centre[j], factor[j], limit[j])
                result[row, first + np.uint64(j)] = deviation
        return
    for j in range(len(centre)):
        of_column = centre[j], factor[j], limit[j]
        for row in range(len(values)):
            result[row, first + np.uint64(j)] = _deviation(values[row, j], *of_column)


@kernel
def _standardise_table(
    values: np.ndarray, indices: np.ndarray, scale: Scale, result: np.ndarray
) -> None:
    """Write each table into `result`, scaled by column. Padding stays all zeros."""
    centre, factor, limit = scale
    for sample in range(len(values)):
        for row in indices:
            is_used = False
            for index in row:
                is_used |= values[sample, index] != 0
            for j, index in enumerate(row):
                deviation = _deviation(values[sample, index], centre[j], factor[j], limit[j])
                result[sample, index] = deviation if is_used else 0.0
            if is_used and result[sample, row[0]] == 0:
                result[sample, row[0]] = NOT_PADDING


@kernel
def _deviation(value: float, centre: float, factor: float, limit: float) -> float:
    return min(max((value - centre) * factor, -limit), limit)
