"""A GRU's pass through time, forwards and backwards. `Operations.gru` has the equations."""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.lanes import LANES, Lanes, load, store
from qsweep.models.kernels.matrices import add_linear_gradients, empty, matmul, transposed, zeros
from qsweep.models.kernels.rowwise import exp_of_lanes
from qsweep.models.kernels.views import borrowed, matrix_at

# These are the places of the three parts of a row of terms.
RESET = 0
UPDATE = 1
CANDIDATE = 2

Saved = tuple[np.ndarray, np.ndarray, np.ndarray]
"""What `backward` needs from a forward pass, each with [time * track] rows: the state before the
step, what that adds to the terms, and the two gates beside the candidate."""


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
    width = hidden_state.shape[1]
    after = empty(rows, width)
    before = empty(rows, width)
    recalled = empty(rows, 3 * width)
    gates = empty(rows, 3 * width)
    saved = (before, recalled, gates)
    _forward(terms, starts, hidden_state, weight, bias, saved, after)
    return after, saved


@kernel
def _forward(
    terms: np.ndarray,
    starts: np.ndarray,
    hidden_state: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    saved: Saved,
    after: np.ndarray,
) -> None:
    """Fill in `saved` and `after`."""
    terms, weight, bias, after = borrowed((terms, weight, bias, after))
    before, recalled, gates = borrowed(saved)
    state = borrowed(hidden_state)
    tracks, width = state.shape
    own_terms = _by_part(terms)
    own_recalled = _by_part(recalled)
    own_gates = _by_part(gates)
    for first in range(0, len(terms), tracks):
        for track in range(tracks):
            for j in range(0, width, LANES):
                if starts[first + track]:
                    store(before, first + track, j, 0)
                else:
                    store(before, first + track, j, load(state, track, j))
        now = slice(first, first + tracks)
        matmul(before[now], width, np.int64(1), weight, bias, recalled[now])
        # Each pass is short enough for the CPU to overlap one row's arithmetic with the next's.
        for row in range(first, first + tracks):
            for part in (3 * row + RESET, 3 * row + UPDATE):
                for j in range(0, width, LANES):
                    term = load(own_terms, part, j) + load(own_recalled, part, j)
                    store(own_gates, part, j, _sigmoid(term))
        for row in range(first, first + tracks):
            part = 3 * row + CANDIDATE
            for j in range(0, width, LANES):
                reset = load(own_gates, 3 * row + RESET, j)
                term = load(own_terms, part, j) + reset * load(own_recalled, part, j)
                candidate = 2 * _sigmoid(2 * term) - 1  # That is tanh(term).
                store(own_gates, part, j, candidate)
                update = load(own_gates, 3 * row + UPDATE, j)
                store(after, row, j, candidate + update * (load(before, row, j) - candidate))
        state = after[now]


@kernel
def _by_part(matrix: np.ndarray) -> np.ndarray:
    """A view of [row, 3 * unit] values as [row * 3, unit]."""
    return matrix_at(matrix, 0, 3 * len(matrix), matrix.shape[1] // 3)


@kernel
def _sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp_of_lanes(-1 * x))


@kernel
def backward(
    saved: Saved,
    starts: np.ndarray,
    tracks: int,
    weight: np.ndarray,
    grad_after: np.ndarray,
    grad_weight: np.ndarray,
    grad_bias: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the terms and the first hidden state. It adds to the last two arguments."""
    before, recalled, gates = saved
    rows, width = before.shape
    one = np.int64(1)
    grad_terms = empty(rows, 3 * width)
    grad_recalled = empty(rows, 3 * width)
    carried = zeros(tracks, width)
    by_gate = transposed(weight)
    own_gates = _by_part(gates)
    own_recalled = _by_part(recalled)
    own_grad_terms = _by_part(grad_terms)
    own_grad_recalled = _by_part(grad_recalled)
    for first in range(rows - tracks, -1, -tracks):
        for track in range(tracks):
            row = first + track
            for j in range(0, width, LANES):
                reset = load(own_gates, 3 * row + RESET, j)
                update = load(own_gates, 3 * row + UPDATE, j)
                candidate = load(own_gates, 3 * row + CANDIDATE, j)
                slope = load(grad_after, row, j) + load(carried, track, j)
                kept = slope * update
                grad_candidate = slope * (1 - update) * (1 - candidate * candidate)
                grad_update = kept * (load(before, row, j) - candidate) * (1 - update)
                grad_recall = grad_candidate * reset
                grad_reset = grad_recall * load(own_recalled, 3 * row + CANDIDATE, j) * (1 - reset)
                store(carried, track, j, kept)
                store(own_grad_terms, 3 * row + RESET, j, grad_reset)
                store(own_grad_terms, 3 * row + UPDATE, j, grad_update)
                store(own_grad_terms, 3 * row + CANDIDATE, j, grad_candidate)
                store(own_grad_recalled, 3 * row + RESET, j, grad_reset)
                store(own_grad_recalled, 3 * row + UPDATE, j, grad_update)
                store(own_grad_recalled, 3 * row + CANDIDATE, j, grad_recall)
        matmul(grad_recalled[first : first + tracks], 3 * width, one, by_gate, carried, carried)
        for track in range(tracks):
            if starts[first + track]:
                for j in range(width):
                    carried[track, j] = 0
    add_linear_gradients(before, grad_recalled, grad_weight, grad_bias)
    return grad_terms, carried
