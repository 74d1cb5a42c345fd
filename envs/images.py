"""Recognising images among observations, and bringing any image into one form."""

from enum import Enum, auto
from typing import Any

import numpy as np
from gymnasium import spaces

from qsweep.envs.space_checks import parts_of

MAX_COLOURS = 4
MIN_SIDE = 20


class Images(Enum):
    """Which observations count as images."""

    THREE_AXES = auto()
    """Boxes as in `BYTES`, but without stacks, and with at most four channels that come last."""
    BYTES = auto()
    """Boxes of uint8 from 0 to 255."""
    BYTES_BUT_CELLS = auto()
    """Boxes as in `BYTES`, except MiniGrid's view, whose bytes are the codes of categories."""
    BOUNDED = auto()
    """Boxes as in `BYTES`, and any other with finite bounds, which are mapped to 0 and 255."""
    BOARDS = auto()
    """Boxes as in `BOUNDED`. Three equal axes have the channels last, as in MinAtar's Seaquest."""


def describe_image(space: spaces.Space[Any], rule: Images) -> dict[str, Any] | None:
    """What an encoder's description must hold of this image, or None if it is no image."""
    max_axes = 3 if rule is Images.THREE_AXES else 4
    if not (isinstance(space, spaces.Box) and 2 <= len(space.shape) <= max_axes):
        return None
    facts: dict[str, Any] = {}
    if not (space.dtype == np.uint8 and (space.high == 255).all()):
        low, high = float(space.low.min()), float(space.high.max())
        if rule not in (Images.BOUNDED, Images.BOARDS) or not 0 < high - low < 1e6:
            return None
        facts["range"] = [low, high]
    is_cube = rule is Images.BOARDS and space.shape[-3:] == space.shape[-1:] * 3
    is_last = is_cube or _has_channels_last(space.shape)
    if rule is not Images.THREE_AXES and is_last != has_colours_last(space.shape):
        facts["channels_last"] = is_last
    return facts


def is_large_image(shape: tuple[int, ...]) -> bool:
    """Whether convolutions suit this shape. A smaller one is more likely a board or a table."""
    return sum(side >= MIN_SIDE for side in shape) >= 2


def is_image(space: spaces.Space[Any]) -> bool:
    """Whether a space has the size and the bounds of an image, unlike a table of prices."""
    image = describe_image(space, Images.BOUNDED)
    if image is None or not is_large_image(space.shape or ()):
        return False
    return image.get("range", [0, 255]) in ([0, 1], [-1, 1], [0, 255])


def has_image(space: spaces.Space[Any]) -> bool:
    """Whether a space, or any part of a Dict or Tuple, `is_image`."""
    return any(is_image(part) for _, part in parts_of(space))


def has_colours_last(shape: tuple[int, ...]) -> bool:
    """Whether the last axis is short enough to be colours, and the third from last is not."""
    return len(shape) > 2 and shape[-1] <= MAX_COLOURS < shape[-3]


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether the last axis holds the channels, however many they are.

    Two equal axes are the sides of a square. Failing that, channels are fewer than pixels.
    """
    if len(shape) == 2 or shape[-3] <= MAX_COLOURS or shape[-1] <= MAX_COLOURS:
        return has_colours_last(shape)
    first, middle, last = shape[-3:]
    return middle != last and (first == middle or last < first)


def as_channels(image: np.ndarray, channels_last: bool) -> np.ndarray:
    """The image as [channel, height, width], with the frames of a stack one after another."""
    if channels_last:
        image = image.swapaxes(-1, -2).swapaxes(-2, -3)
    return image.reshape(-1, *image.shape[-2:])


def as_rgb(frame: Any) -> np.ndarray:
    """What an environment has drawn, as uint8 [height, width, 3]."""
    values = np.asarray(frame)
    if values.dtype.kind in "bf" and values.max() <= 1:
        values = values * 255.0
    channels = as_channels(values.clip(0, 255).astype(np.uint8), has_colours_last(values.shape))
    colours = list(channels[:3]) if len(channels) >= 3 else [channels[0]] * 3
    return np.stack(colours, axis=-1)
