"""Each searched key as an axis from 0 to 1, on which values are near each other or far apart."""

import math
from collections.abc import Iterator
from typing import Any

from qsweep.pipeline.config.space import GAMMA, Choices, Range

Dimension = Choices | Range
PLACES = 32
"""The parts that a range is cut into, so that two ways to one value meet exactly."""
STRIDES = (1, 2, 4, 8, 16)
"""The numbers of those parts by which a value is moved."""


def is_number(value: Any) -> bool:
    """Whether the value is a number, which a bool is not."""
    return type(value) in (int, float)


def _size(value: Any) -> float | None:
    """What a choice is ordered by: a number itself, or the sum of a network's widths."""
    if isinstance(value, list) and value and all(map(is_number, value)):
        return sum(value)
    return value if is_number(value) else None


def _sizes(dimension: Choices) -> list[float] | None:
    """The size of each choice, or None if the choices have no order."""
    sizes = [size for size in map(_size, dimension.values) if size is not None]
    return sizes if len(set(sizes)) == len(dimension.values) else None


def _scaled(key: str, dimension: Range, value: float) -> float:
    """A value on the scale that its range is searched on."""
    if not dimension.log:
        return value
    return math.log(max(1 - value if key == GAMMA else value, 1e-300))


def coordinates(key: str, dimension: Dimension, value: Any) -> list[float]:
    """A value's place in its dimension, from 0 to 1, or a little beyond for one outside it.

    A key that a point does not use is in the middle. Choices without an order get one axis each,
    scaled so that any two of them are 1 apart.
    """
    if isinstance(dimension, Range):
        if not is_number(value):
            return [0.5]
        low, high, own = (
            _scaled(key, dimension, x) for x in (dimension.low, dimension.high, value)
        )
        return [min(max((own - low) / (high - low), -0.5), 1.5)]
    sizes = _sizes(dimension)
    if sizes is None:
        return [math.sqrt(0.5) * (value == choice) for choice in dimension.values]
    size = _size(value)
    if size is None:
        return [0.5]
    # A value between two choices lies halfway between their places.
    rank = sum(other < size for other in sizes) - 0.5 * (size not in sizes)
    return [rank / max(len(sizes) - 1, 1)]


def rounded(key: str, dimension: Range, value: float, digits: int) -> float:
    """The nearest value in the range that a person can read and retype."""
    value = min(max(value, dimension.low), dimension.high)
    span = dimension.high - dimension.low
    magnitude = min(1 - value if key == GAMMA else value, span) if dimension.log else span
    decimals = digits - 1 - math.floor(math.log10(magnitude))
    if dimension.step is None or (dimension.step == 1 and decimals < 0):
        value = round(value, decimals)
    else:
        value = round(
            dimension.low + round((value - dimension.low) / dimension.step) * dimension.step, 12
        )
    value = min(max(value, dimension.low), dimension.high)
    return type(dimension.low)(value)


def value_at(key: str, dimension: Range, place: float) -> float:
    """The value at a place in a range, in few digits."""
    low = _scaled(key, dimension, dimension.low)
    high = _scaled(key, dimension, dimension.high)
    value = low + min(max(place, 0), 1) * (high - low)
    if dimension.log:
        value = 1 - math.exp(value) if key == GAMMA else math.exp(value)
    digits = 2 if dimension.log else 3
    return rounded(key, dimension, value, digits)


def nearest(key: str, dimension: Dimension, value: Any) -> Any:
    """The dimension's own value that is nearest to this one, or its middle if none is near."""
    if isinstance(dimension, Range):
        if not is_number(value):
            return value_at(key, dimension, 0.5)
        return rounded(key, dimension, value, digits=15)
    if value in dimension.values:
        return dimension.values[dimension.values.index(value)]
    sizes = _sizes(dimension)
    size = _size(value)
    if sizes is None or size is None:
        return dimension.values[0]
    return dimension.values[sizes.index(min(sizes, key=lambda other: abs(other - size)))]


def neighbours(key: str, dimension: Dimension, value: Any) -> list[Any]:
    """The other values that one move leads to: any choice, or a stride along a range."""
    reached = (
        dimension.values if isinstance(dimension, Choices) else _strides(key, dimension, value)
    )
    others = []
    for other in reached:
        if other != value and other not in others:
            others.append(other)
    return others


def _strides(key: str, dimension: Range, value: float) -> Iterator[float]:
    (place,) = coordinates(key, dimension, value)
    for direction in (-1, 1):
        for stride in STRIDES:
            yield value_at(key, dimension, (round(place * PLACES) + direction * stride) / PLACES)
