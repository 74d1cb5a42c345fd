"""Sums, LayerNorm, softmax and cosines along the rows of a float32 matrix, and their gradients."""

import math

import numpy as np

from qsweep import portable
from qsweep.compiler import kernel
from qsweep.models.kernels.lanes import (
    LANES,
    Lanes,
    load,
    power_of_two,
    row_dot,
    sqrt,
    squared_deviations,
    store,
    where_below,
)
from qsweep.models.kernels.views import matrix_at

F32 = np.float32
NORM_EPSILON = F32(1e-5)
"""The default of `torch.nn.LayerNorm`."""
USUAL_WIDTH = 64
"""The default width of a layer. LayerNorm is compiled once more with it as a constant, since
counting through so short a row takes a third of the time."""

_LOWEST_EXPONENT = F32(-60)
_HIGHEST_EXPONENT = F32(88)
# These two add up to ln 2. The head has so few bits that its multiples in `exp` are exact.
_LN_2_HEAD = F32(0.693359375)
_LN_2_TAIL = F32(-2.12194440e-4)
_EXP_SERIES = tuple(F32(1 / math.factorial(n)) for n in range(7, -1, -1))
_ROUNDER = F32(1.5 * 2**23)
"""Adding this rounds a float32 to a whole number, which is then the sum's lowest bits."""


@kernel
def row_sums(matrix: np.ndarray) -> np.ndarray:
    """The sum of each row."""
    sums = np.empty(len(matrix), F32)
    for row in range(len(matrix)):
        sums[row] = row_dot(matrix, None, row)
    return sums


@kernel
def as_row(array: np.ndarray) -> np.ndarray:
    """A view of a contiguous array as a matrix of one row."""
    return matrix_at(array, 0, 1, array.size)


@kernel
def layer_norm(matrix: np.ndarray, scales: np.ndarray, rectified: np.ndarray | None) -> None:
    """Give each row mean 0 and variance 1, in place.

    Args:
        scales: Receives what each row was multiplied by, as [row, 1].
        rectified: Receives the ReLU of the result, if it is given. It may be `matrix` itself.
    """
    if matrix.shape[1] == USUAL_WIDTH:
        _layer_norm(matrix, USUAL_WIDTH, scales, rectified)
    else:
        _layer_norm(matrix, matrix.shape[1], scales, rectified)


@kernel
def _layer_norm(
    matrix: np.ndarray, width: int, scales: np.ndarray, rectified: np.ndarray | None
) -> None:
    rows = len(matrix)
    matrix = matrix_at(matrix, 0, rows, width)
    outputs = matrix if rectified is None else matrix_at(rectified, 0, rows, width)
    is_in_place = outputs.ctypes.data == matrix.ctypes.data
    means = np.empty(rows, F32)
    factors = as_row(scales)
    # Each pass goes over all rows, so that the CPU can overlap one row's sum with the next's.
    for row in range(rows):
        means[row] = row_dot(matrix, None, row) / F32(width)
    for row in range(rows):
        factors[0, row] = squared_deviations(matrix, row, means[row])
    for row in range(0, rows, LANES):
        variances = load(factors, 0, row) / width
        store(factors, 0, row, 1 / sqrt(variances + NORM_EPSILON))
    for row in range(rows):
        mean = means[row]
        factor = factors[0, row]
        for j in range(0, width, LANES):
            values = (load(matrix, row, j) - mean) * factor
            if not is_in_place:
                store(matrix, row, j, values)
            store(outputs, row, j, values if rectified is None else _where_positive(values, values))


@kernel
def layer_norm_backward(
    normalised: np.ndarray, scales: np.ndarray, gradient: np.ndarray, is_rectified: np.bool_
) -> None:
    """Turn the gradient of LayerNorm's output, or of its ReLU, into that of its input, in place."""
    if gradient.shape[1] == USUAL_WIDTH:
        _layer_norm_backward(normalised, USUAL_WIDTH, scales, gradient, is_rectified)
    else:
        _layer_norm_backward(normalised, gradient.shape[1], scales, gradient, is_rectified)


@kernel
def _layer_norm_backward(
    normalised: np.ndarray,
    width: int,
    scales: np.ndarray,
    gradient: np.ndarray,
    is_rectified: np.bool_,
) -> None:
    # A few rows at a time stay in the cache between the two passes.
    means = np.empty((LANES, 2), F32)
    for top in range(0, len(gradient), LANES):
        rows = min(len(gradient) - top, LANES)
        values = matrix_at(normalised, top * width, rows, width)
        slopes = matrix_at(gradient, top * width, rows, width)
        for row in range(rows):
            if is_rectified:
                for j in range(0, width, LANES):
                    store(
                        slopes, row, j, _where_positive(load(values, row, j), load(slopes, row, j))
                    )
            means[row, 0] = row_dot(slopes, None, row) / F32(width)
            means[row, 1] = row_dot(slopes, values, row) / F32(width)
        for row in range(rows):
            mean = means[row, 0]
            overlap = means[row, 1]
            scale = scales[top + row, 0]
            for j in range(0, width, LANES):
                slope = load(slopes, row, j) - mean - load(values, row, j) * overlap
                store(slopes, row, j, slope * scale)


@kernel
def _where_positive(signs: Lanes, values: Lanes) -> Lanes:
    """The values where `signs` is above 0, and 0 elsewhere. A product lets a NaN stay one."""
    return values * where_below(0, signs, 1, 0)


@kernel
def keep_where_positive(signs: np.ndarray, values: np.ndarray) -> None:
    """Clear the values wherever `signs` is not above 0. That is a ReLU, and its backward pass."""
    signs = as_row(signs)
    values = as_row(values)
    for i in range(0, values.size, LANES):
        store(values, 0, i, _where_positive(load(signs, 0, i), load(values, 0, i)))


@kernel
def exp_of_lanes(x: Lanes) -> Lanes:
    """A float32 `exp`. Results below 1e-26 are 0, which keeps clear of slow denormal numbers."""
    # exp(x) is 2**exponent * exp(rest), where exponent is x / ln 2, rounded.
    rounded = x * 1.442695 + _ROUNDER
    exponent = rounded - _ROUNDER
    rest = x - exponent * _LN_2_HEAD - exponent * _LN_2_TAIL
    series = rest * _EXP_SERIES[0] + _EXP_SERIES[1]
    for coefficient in _EXP_SERIES[2:]:
        series = series * rest + coefficient
    result = where_below(x, _LOWEST_EXPONENT, 0, series * power_of_two(rounded))
    return where_below(_HIGHEST_EXPONENT, x, np.inf, result)


@kernel
def exp(matrix: np.ndarray) -> np.ndarray:
    """The `exp_of_lanes` of each value."""
    result = np.empty(matrix.shape, F32)
    values = as_row(matrix)
    results = as_row(result)
    for i in range(0, values.size, LANES):
        store(results, 0, i, exp_of_lanes(load(values, 0, i)))
    return result


@kernel
def cos(angles: np.ndarray) -> np.ndarray:
    """The cosine of each angle."""
    cosines = np.empty(angles.shape, F32)
    for i in range(angles.size):
        cosines.flat[i] = portable.sin_cos(np.float64(angles.flat[i]))[1]
    return cosines


@kernel
def _below_maximum(matrix: np.ndarray) -> np.ndarray:
    """Each value minus the largest of its row."""
    shifted = np.empty(matrix.shape, F32)
    for row in range(len(matrix)):
        highest = matrix[row, 0]
        for j in range(matrix.shape[1]):
            highest = matrix[row, j] if matrix[row, j] > highest else highest
        for j in range(matrix.shape[1]):
            shifted[row, j] = matrix[row, j] - highest
    return shifted


@kernel
def softmax(logits: np.ndarray) -> np.ndarray:
    """The softmax of each row."""
    result = exp(_below_maximum(logits))
    sums = row_sums(result)
    for row in range(len(result)):
        row_sum = sums[row]
        for j in range(result.shape[1]):
            result[row, j] /= row_sum
    return result


@kernel
def log_softmax(logits: np.ndarray) -> np.ndarray:
    """The logarithm of each row's softmax."""
    result = _below_maximum(logits)
    sums = row_sums(exp(result))
    for row in range(len(result)):
        # A NaN must stay one, so that a diverged run is noticed.
        log_total = F32(portable.log(np.float64(sums[row]))) + sums[row] * F32(0)
        for j in range(result.shape[1]):
            result[row, j] -= log_total
    return result
