"""The kernels of `models/rows.py`. The dense layers see a table's padding only once."""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.matrices import empty, zeros

F32 = np.float32

Table = tuple[np.ndarray, np.ndarray]
"""Where each [row, column] of the table lies in the flat inputs, and where the other inputs do."""


@kernel
def row_inputs(table: Table, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What the dense layers read: each sample's used rows, and then one row for any padding.

    Returns those, the [sample, row] place of each row among them, and the flags of the used rows.
    """
    indices, rest = table
    rows, columns = indices.shape
    is_used = np.zeros((len(inputs), rows), np.bool_)
    total = 0
    for sample in range(len(inputs)):
        count = 0
        for row in range(rows):
            for column in range(columns):
                is_used[sample, row] |= inputs[sample, indices[row, column]] != 0
            count += is_used[sample, row]
        total += min(count + 1, rows)

    features = zeros(total, 4 * columns + 2 + len(rest))
    places = np.empty((len(inputs), rows), np.int64)
    first = 0
    for sample in range(len(inputs)):
        count = 0
        for row in range(rows):
            if is_used[sample, row]:
                places[sample, row] = first + count
                for column in range(columns):
                    features[first + count, column] = inputs[sample, indices[row, column]]
                features[first + count, columns] = 1
                count += 1
        for row in range(rows):
            if not is_used[sample, row]:
                places[sample, row] = first + count

        shared = features[first, columns + 1 :]
        if count:
            _summarise(features[first : first + count], columns, shared)
        shared[3 * columns] = F32(count) / F32(rows)
        for j in range(len(rest)):
            shared[3 * columns + 1 + j] = inputs[sample, rest[j]]
        stop = first + min(count + 1, rows)
        for place in range(first + 1, stop):
            copy = features[place, columns + 1 :]
            for j in range(len(shared)):
                copy[j] = shared[j]
        first = stop
    return features, places, is_used


@kernel
def _summarise(used_rows: np.ndarray, columns: int, summary: np.ndarray) -> None:
    """Write the means of the first `columns` columns, then their minima, then their maxima."""
    for column in range(columns):
        total = lowest = highest = used_rows[0, column]
        for row in range(1, len(used_rows)):
            value = used_rows[row, column]
            total += value
            lowest = min(lowest, value)
            highest = max(highest, value)
        summary[column] = total / F32(len(used_rows))
        summary[columns + column] = lowest
        summary[2 * columns + column] = highest


@kernel
def row_values(
    outputs: np.ndarray, places: np.ndarray, is_used: np.ndarray, atoms: int
) -> np.ndarray:
    """The [sample, row * atom] Q-values. A dueling network's `outputs` have twice the atoms."""
    samples, rows = places.shape
    first = outputs.shape[1] - atoms
    values = empty(samples, rows * atoms)
    for sample in range(samples):
        for atom in range(atoms):
            shift = F32(0)
            if first:
                count = 0
                for row in range(rows):
                    if is_used[sample, row]:
                        place = places[sample, row]
                        shift += outputs[place, atom] - outputs[place, first + atom]
                        count += 1
                shift /= F32(max(count, 1))
            for row in range(rows):
                values[sample, row * atoms + atom] = (
                    outputs[places[sample, row], first + atom] + shift
                )
    return values


@kernel
def row_values_backward(
    grad_values: np.ndarray, places: np.ndarray, is_used: np.ndarray, grad_outputs: np.ndarray
) -> None:
    """Add the gradient of the outputs that `row_values` was given to `grad_outputs`."""
    samples, rows = places.shape
    atoms = grad_values.shape[1] // rows
    first = grad_outputs.shape[1] - atoms
    for sample in range(samples):
        for atom in range(atoms):
            total = F32(0)
            count = 0
            for row in range(rows):
                slope = grad_values[sample, row * atoms + atom]
                grad_outputs[places[sample, row], first + atom] += slope
                total += slope
                count += is_used[sample, row]
            for row in range(rows if first else 0):
                if is_used[sample, row]:
                    grad_outputs[places[sample, row], atom] += total / F32(count)
                    grad_outputs[places[sample, row], first + atom] -= total / F32(count)
