"""Sums, LayerNorm, softmax and cosines along the rows of a float32 matrix, and their gradients."""

import math

import numpy as np

from qsweep import portable
from qsweep.compiler import kernel
from qsweep.models.kernels.simd import row_dot

F32 = np.float32
NORM_EPSILON = F32(1e-5)
"""The default of `torch.nn.LayerNorm`."""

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
def layer_norm(matrix: np.ndarray, normalised: np.ndarray, scales: np.ndarray) -> None:
    """Give each row mean 0 and variance 1. `normalised` may be `matrix`; `scales` is [row, 1]."""
    rows, width = matrix.shape
    # Each pass goes over all rows, so that the CPU can overlap one row's sum with the next's.
    means = row_sums(matrix)
    for row in range(rows):
        mean = means[row] / F32(width)
        for j in range(width):
            normalised[row, j] = matrix[row, j] - mean
    for row in range(rows):
        variance = row_dot(normalised, normalised, row) / F32(width)
        scales[row, 0] = F32(1) / math.sqrt(variance + NORM_EPSILON)
    for row in range(rows):
        scale = scales[row, 0]
        for j in range(width):
            normalised[row, j] *= scale


@kernel
def layer_norm_backward(normalised: np.ndarray, scales: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the gradient of LayerNorm's output into that of its input, in place."""
    rows, width = gradient.shape
    sums = row_sums(gradient)
    overlaps = np.empty(rows, F32)
    for row in range(rows):
        overlaps[row] = row_dot(gradient, normalised, row)
    for row in range(rows):
        mean = sums[row] / F32(width)
        overlap = overlaps[row] / F32(width)
        scale = scales[row, 0]
        for j in range(width):
            gradient[row, j] = (gradient[row, j] - mean - normalised[row, j] * overlap) * scale


@kernel
def exp(matrix: np.ndarray) -> np.ndarray:
    """A float32 `exp` without branches, so that it is vectorised.

    Results below 1e-26 are 0, which keeps their products clear of the slow denormal numbers.
    """
    values = matrix.ravel()
    results = np.empty(len(values), F32)
    for i in range(len(values)):
        x = values[i]
        # exp(x) is 2**exponent * exp(rest), where exponent is x / ln 2, rounded.
        rounded = x * F32(1.442695) + _ROUNDER
        exponent = rounded - _ROUNDER
        rest = x - exponent * _LN_2_HEAD - exponent * _LN_2_TAIL
        series = F32(0)
        for coefficient in _EXP_SERIES:
            series = series * rest + coefficient
        # A float32 holds its exponent, plus 127, above the 23 bits of its fraction.
        power_of_two = np.int32((F32(rounded).view(np.int32) + 127) << 23).view(F32)
        result = F32(0) if x < _LOWEST_EXPONENT else series * power_of_two
        results[i] = F32(np.inf) if x > _HIGHEST_EXPONENT else result
    return results.reshape(matrix.shape)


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
        total = sums[row]
        for j in range(result.shape[1]):
            result[row, j] /= total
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
