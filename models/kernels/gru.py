"""A GRU's pass through time, forwards and backwards. `Operations.gru` has the equations."""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.matrices import empty, linear_gradients, matmul, transposed, zeros
from qsweep.models.kernels.rowwise import exp

F32 = np.float32

Saved = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""By [time * track]: the memory before, what it adds to the gates, both gates, the candidate."""


@kernel
def forward(
    terms: np.ndarray, starts: np.ndarray, memory: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, Saved]:
    """The [time * track, unit] memories. `weight` is [unit, 3 * unit]."""
    rows, (tracks, width) = len(terms), memory.shape
    after, before, recalled = empty(rows, width), zeros(rows, width), empty(rows, 3 * width)
    gates, candidates = empty(rows, 2 * width), empty(rows, width)
    for first in range(0, rows, tracks):
        now = slice(first, first + tracks)
        for track in range(tracks):
            if not starts[first + track]:
                source = after[first - tracks + track] if first else memory[track]
                for j in range(width):
                    before[first + track, j] = source[j]
        matmul(before[now], width, np.int64(1), weight, bias, recalled[now])
        for row in range(first, first + tracks):
            for j in range(2 * width):
                gates[row, j] = -(terms[row, j] + recalled[row, j])
        _logistic_of_negative(gates[now])
        for row in range(first, first + tracks):
            term, recall = terms[row, 2 * width :], recalled[row, 2 * width :]
            for j in range(width):
                candidates[row, j] = F32(-2) * (term[j] + gates[row, j] * recall[j])
        _logistic_of_negative(candidates[now])
        for row in range(first, first + tracks):
            update = gates[row, width:]
            for j in range(width):
                candidate = F32(2) * candidates[row, j] - F32(1)  # tanh(x) is 2 sigmoid(2x) - 1.
                candidates[row, j] = candidate
                after[row, j] = candidate + update[j] * (before[row, j] - candidate)
    return after, (before, recalled, gates, candidates)


@kernel
def _logistic_of_negative(matrix: np.ndarray) -> None:
    powers = exp(matrix)
    for i in range(matrix.size):
        matrix.flat[i] = F32(1) / (F32(1) + powers.flat[i])


@kernel
def backward(
    saved: Saved, starts: np.ndarray, tracks: int, weight: np.ndarray, of_after: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the terms, the first memory, the weight and the bias."""
    before, recalled, gates, candidates = saved
    (rows, width), one = before.shape, np.int64(1)
    of_terms, of_recalled = empty(rows, 3 * width), empty(rows, 3 * width)
    carried, by_gate = zeros(tracks, width), transposed(weight)
    for first in range(rows - tracks, -1, -tracks):
        for track in range(tracks):
            row = first + track
            reset, update, recall = gates[row], gates[row, width:], recalled[row, 2 * width :]
            of_reset, of_update = of_terms[row], of_terms[row, width:]
            of_candidate, of_recall = of_terms[row, 2 * width :], of_recalled[row, 2 * width :]
            for j in range(width):
                slope, candidate = of_after[row, j] + carried[track, j], candidates[row, j]
                carried[track, j] = slope * update[j]
                of_candidate[j] = slope * (F32(1) - update[j]) * (F32(1) - candidate * candidate)
            for j in range(width):
                change = before[row, j] - candidates[row, j]
                of_update[j] = carried[track, j] * change * (F32(1) - update[j])
            for j in range(width):
                of_recall[j] = of_candidate[j] * reset[j]
                of_reset[j] = of_recall[j] * recall[j] * (F32(1) - reset[j])
            for j in range(2 * width):
                of_recalled[row, j] = of_terms[row, j]
        matmul(of_recalled[first : first + tracks], 3 * width, one, by_gate, carried, carried)
        for track in range(tracks):
            if starts[first + track]:
                for j in range(width):
                    carried[track, j] = 0
    of_weight, of_bias = linear_gradients(before, of_recalled)
    return of_terms, carried, of_weight, of_bias
