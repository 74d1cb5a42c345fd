"""A GRU's pass through time, forwards and backwards. `Operations.gru` has the equations."""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.matrices import empty, linear_gradients, matmul, transposed, zeros
from qsweep.models.kernels.rowwise import exp

F32 = np.float32

Saved = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""What `backward` needs from a forward pass, each with [time * track] rows: the state before the
step, what that adds to the gates, the reset and update gates, and the candidate."""


@kernel
def forward(
    terms: np.ndarray,
    starts: np.ndarray,
    hidden_state: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
) -> tuple[np.ndarray, Saved]:
    """The [time * track, unit] hidden states, and what `backward` needs.

    The arguments are those of `Operations.gru`, with time and track as one axis, and with a
    [unit, 3 * unit] `weight`.
    """
    rows = len(terms)
    tracks, width = hidden_state.shape
    after = empty(rows, width)
    before = zeros(rows, width)
    recalled = empty(rows, 3 * width)
    gates = empty(rows, 2 * width)
    candidates = empty(rows, width)
    for first in range(0, rows, tracks):
        now = slice(first, first + tracks)
        for track in range(tracks):
            if not starts[first + track]:
                source = after[first - tracks + track] if first else hidden_state[track]
                for j in range(width):
                    before[first + track, j] = source[j]
        matmul(before[now], width, np.int64(1), weight, bias, recalled[now])
        for row in range(first, first + tracks):
            for j in range(2 * width):
                gates[row, j] = -(terms[row, j] + recalled[row, j])
        _logistic_of_negative(gates[now])
        for row in range(first, first + tracks):
            term = terms[row, 2 * width :]
            recall = recalled[row, 2 * width :]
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
    """Replace each value x by sigmoid(-x)."""
    powers = exp(matrix)
    for i in range(matrix.size):
        matrix.flat[i] = F32(1) / (F32(1) + powers.flat[i])


@kernel
def backward(
    saved: Saved, starts: np.ndarray, tracks: int, weight: np.ndarray, grad_after: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the terms, the first hidden state, the weight and the bias."""
    before, recalled, gates, candidates = saved
    rows, width = before.shape
    one = np.int64(1)
    grad_terms = empty(rows, 3 * width)
    grad_recalled = empty(rows, 3 * width)
    carried = zeros(tracks, width)
    by_gate = transposed(weight)
    for first in range(rows - tracks, -1, -tracks):
        for track in range(tracks):
            row = first + track
            reset = gates[row]
            update = gates[row, width:]
            recall = recalled[row, 2 * width :]
            grad_reset = grad_terms[row]
            grad_update = grad_terms[row, width:]
            grad_candidate = grad_terms[row, 2 * width :]
            grad_recall = grad_recalled[row, 2 * width :]
            for j in range(width):
                slope = grad_after[row, j] + carried[track, j]
                candidate = candidates[row, j]
                carried[track, j] = slope * update[j]
                grad_candidate[j] = slope * (F32(1) - update[j]) * (F32(1) - candidate * candidate)
            for j in range(width):
                change = before[row, j] - candidates[row, j]
                grad_update[j] = carried[track, j] * change * (F32(1) - update[j])
            for j in range(width):
                grad_recall[j] = grad_candidate[j] * reset[j]
                grad_reset[j] = grad_recall[j] * recall[j] * (F32(1) - reset[j])
            for j in range(2 * width):
                grad_recalled[row, j] = grad_terms[row, j]
        matmul(grad_recalled[first : first + tracks], 3 * width, one, by_gate, carried, carried)
        for track in range(tracks):
            if starts[first + track]:
                for j in range(width):
                    carried[track, j] = 0
    grad_weight, grad_bias = linear_gradients(before, grad_recalled)
    return grad_terms, carried, grad_weight, grad_bias
