"""Elementary functions that give the same bits on every CPU.

The C library, NumPy and torch each choose among several versions of `exp`, `log`, `sin` and `cos`,
which round differently. These use only operations that IEEE 754 rounds exactly. They are accurate
to a few units in the last place, and can be called from Python and from kernels.
"""

import math

import numpy as np

from qsweep.compiler import kernel

# Each constant is split into a short head, whose product with a whole number is exact, and a tail.
LN_2 = (0.6931471803691238, 1.9082149292705877e-10)
HALF_PI = (1.5707963267341256, 6.077100506506192e-11)
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))

# Coefficients of power series, highest power first.
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_ATANH_SERIES = tuple(1 / n for n in range(23, 1, -2))
_SIN_SERIES = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(17, 1, -2))
_COS_SERIES = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(18, 0, -2))


@kernel
def exp(x: float) -> float:
    """The exponential function. Results below 1e-307 are 0."""
    if not -707 < x < 709.78:
        return 0.0 if x < 0 else x * math.inf
    exponent = math.floor(x / LN_2[0] + 0.5)
    rest = x - exponent * LN_2[0] - exponent * LN_2[1]
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    return 2 * series * np.int64(exponent + 1022 << 52).view(np.float64)


@kernel
def log(x: float) -> float:
    """The natural logarithm. `x` must be finite, and at least 1e-307."""
    bits = np.float64(x).view(np.int64)
    exponent = bits - _BITS_OF_ROOT_HALF >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)  # From sqrt(0.5) to sqrt(2).
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = (series + coefficient) * (ratio * ratio)
    return exponent * LN_2[0] + (2 * ratio + (2 * ratio * series + exponent * LN_2[1]))


@kernel
def power(base: float, exponent: float) -> float:
    """The base raised to the exponent. The base must be above 0."""
    return exp(exponent * log(base))


@kernel
def sin_cos(angle: float) -> tuple[float, float]:
    """The sine and cosine of an angle in radians. They are accurate for angles up to a million."""
    quarters = math.floor(angle / HALF_PI[0] + 0.5)
    rest = angle - quarters * HALF_PI[0] - quarters * HALF_PI[1]
    sine = 0.0
    cosine = 0.0
    square = rest * rest
    for coefficient in _SIN_SERIES:
        sine = (sine + coefficient) * square
    for coefficient in _COS_SERIES:
        cosine = (cosine + coefficient) * square
    sine = rest + rest * sine
    cosine = 1 + cosine
    sign = -1.0 if quarters & 2 else 1.0
    return sign * (cosine if quarters & 1 else sine), sign * (-sine if quarters & 1 else cosine)


def standard_normal(generator: np.random.Generator, count: int) -> np.ndarray:
    """Draw from the standard normal distribution, by the Box-Muller transform.

    NumPy's own method calls the C library for the tails.
    """
    return _box_muller(generator.random((count, 2)))


@kernel
def _box_muller(uniform: np.ndarray) -> np.ndarray:
    normal = np.empty(len(uniform))
    for i in range(len(uniform)):
        radius = math.sqrt(-2 * log(1 - uniform[i, 0]))
        normal[i] = radius * sin_cos(2 * math.pi * uniform[i, 1])[1]
    return normal
