"""Refusing spaces that are too large, and observations that encoding would falsify."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from qsweep.errors import UserError

MAX_VALUES = 50_000_000


class OutsideSpace(ValueError):
    """An observation does not fit its space. The message continues "an observation with"."""


def check_size(space: spaces.Space[Any]) -> None:
    """Refuse an observation space that flattens to more than `MAX_VALUES` values."""
    if (size := spaces.flatdim(space)) > MAX_VALUES:
        raise UserError(
            f"An observation of the space {space} is {size:,} values to a network, which sees "
            f"discrete parts one-hot, and the limit is {MAX_VALUES:,}. Give it a Box of features."
        )


def parts_of(space: spaces.Space[Any], place: str = "") -> Iterator[tuple[str, spaces.Space[Any]]]:
    """The spaces inside Dicts and Tuples, each with its place, such as `['camera']`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield place, space
        return
    for key, part in _entries(space):
        yield from parts_of(part, f"{place}[{key!r}]")


def _entries(space: spaces.Dict | spaces.Tuple) -> Any:
    return space.items() if isinstance(space, spaces.Dict) else enumerate(space)


def check_observation(space: spaces.Space[Any], value: Any, is_image: bool = False) -> None:
    """Raise `OutsideSpace` for an observation that encoding would falsify.

    A float outside its bounds is harmless, since it reaches the network as it is.

    Args:
        is_image: Whether it is encoded as an image, which must have exactly the space's shape.
    """
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        _check_type(space, np.asarray(value), is_image)
    elif isinstance(space, spaces.Discrete):
        if not (space.start <= value < space.start + space.n and value == int(value)):
            raise OutsideSpace(f"the value {value}, which is not in {space}")
    elif isinstance(space, spaces.MultiDiscrete):
        indices = np.asarray(value) - space.start
        if ((indices < 0) | (indices >= space.nvec) | (indices % 1 != 0)).any():
            raise OutsideSpace(f"the value {value}, which is not in {space}")
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _entries(space):
            check_observation(part, value[key])


def _check_type(space: spaces.Space[Any], values: np.ndarray, is_image: bool) -> None:
    if values.shape != space.shape and (is_image or values.size != spaces.flatdim(space)):
        raise OutsideSpace(f"the shape {values.shape}, where its space has {space.shape}")
    assert space.dtype is not None
    if values.dtype == space.dtype or space.dtype.kind == "f":
        return
    with np.errstate(invalid="ignore"):
        lost = np.abs(values.astype(space.dtype).astype(float) - values)
    # Dropping the fractions of an image from 0 to 255 does no harm.
    tolerance = 1 if is_image and values.max() > 1 else 1e-6
    if not (lost < tolerance).all():
        raise OutsideSpace(
            f"the {values.dtype} value {values.flat[lost.argmax()]:.6g}, which its space's "
            f"{space.dtype} cannot hold"
        )
