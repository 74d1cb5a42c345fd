"""Turning an observation of any fixed-size space into one array that a network can take."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces

from qsweep.envs.fixed_size import TEXT_FLAGS, MiniGridCells, PaddedRows, TextFlags
from qsweep.envs.images import (
    Images,
    as_channels,
    describe_image,
    has_colours_last,
    is_image,
)
from qsweep.envs.leaf_writers import writer_of
from qsweep.envs.space_checks import OutsideSpace, check_observation, check_size, parts_of
from qsweep.errors import UserError

WIDEST_FINITE_BOUND = 1e6
"""The size from which a bound counts as none, as the largest float often stands for "unbounded"."""
WHITE = np.array(255, np.uint8)
MAX_EXACT_FLOAT32 = 2**24
MAX_REMEMBERED = 256
"""The most values of an array that a history remembers. A larger one, such as an image, would
multiply the cost of the first layer and the size of replay."""

ScaleObservations = bool | Literal["auto"]
Space = dict[str, Any]
"""A Gymnasium space, as the JSON that `describe_space` gives."""
Span = tuple[int, int]
"""The start and the stop of a stretch of a flat observation."""


class Encoder:
    """Turns observations into arrays for a network.

    Images become uint8 [channel, height, width]. All else is flat, with discrete parts one-hot.
    `description` is JSON, from which a policy file rebuilds the same encoder.
    """

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.description = description
        self._space = _build_space(description["space"])
        self._is_box = description["space"]["kind"] == "Box"
        self.pixels: bool = description["pixels"]
        scaling = description["scaling"]
        self._scaling = np.array(scaling, np.float32) if scaling else None
        self.dtype = "uint8" if self._space.dtype == np.uint8 and self._is_box else "float32"
        self.shape: tuple[int, ...] = (spaces.flatdim(self._space),)
        if scaling:
            self.dtype = "float32"
        self.dtype = description.get("dtype", self.dtype)
        self._board: tuple[Any, Any] | None = None
        """The shape and type of an image of flags, which is quicker to encode than to check."""
        self.channels_last = False
        if self.pixels:
            shape = tuple(description["space"]["shape"])
            self.channels_last = description.get("channels_last", has_colours_last(shape))
            self.shape = as_channels(np.zeros(shape, np.uint8), self.channels_last).shape
            self.dtype = "uint8"
            if len(shape) == 3 and self.channels_last and description.get("range") == [0, 1]:
                self._board = shape, np.dtype(bool)
        leaf_spans = [] if self._is_box else spans_of(self._space)
        self._writers = [writer_of(leaf, *span) for _, leaf, span in leaf_spans]
        is_as_given = self._is_box and not (self.pixels or scaling or self.dtype == "uint8")
        self.plain_shape = self.shape if is_as_given else None
        """The shape of the arrays that need no encoding but a cast to `dtype`, if any do."""

    @classmethod
    def of(
        cls,
        space: spaces.Space[Any],
        scaled: ScaleObservations = False,
        images: Images = Images.BYTES,
    ) -> Self:
        """The encoder for an observation space.

        Args:
            scaled: True maps bounded values to [-1, 1]. `auto` leaves the values as they are, and
                keeps them in float64 where float32 would lose digits.
            images: The rule for which observations count as images.
        """
        described = describe_space(space)
        image = describe_image(space, images)
        check_size(space)
        pixels = image is not None
        scaling = _centres_and_spreads(space) if scaled is True and not pixels else None
        # In float32, a small change on a large offset would be lost before the offset is removed.
        is_wide = scaled == "auto" and not pixels and _exceeds_float32(space)
        description: dict[str, Any] = {"space": described, "pixels": pixels, "scaling": scaling}
        if is_wide:
            description["dtype"] = "float64"
        elif image:
            description.update(image)
        return cls(description)

    def is_like(self, other: Self) -> bool:
        """Whether both give the same values, if not always with the same precision."""
        return {**self.description, "dtype": None} == {**other.description, "dtype": None}

    def __call__(self, observation: Any) -> np.ndarray:
        """Encode one observation. The result may share memory with it."""
        is_array = self._board and isinstance(observation, np.ndarray)
        if is_array and self._board == (observation.shape, observation.dtype):
            return observation.view(np.uint8).transpose(2, 0, 1) * WHITE
        if self.pixels:
            return as_channels(self._as_bytes(observation), self.channels_last)
        if self._is_box:
            if self.dtype == "uint8":
                check_observation(self._space, observation)
            return self.scale(np.asarray(observation, self.dtype).reshape(self.shape))
        encoded = np.zeros(self.shape, self.dtype)
        values = leaf_values(observation, self.description["space"])
        for value, write in zip(values, self._writers, strict=True):
            write(value, encoded)
        return self.scale(encoded)

    def _as_bytes(self, image: Any) -> np.ndarray:
        check_observation(self._space, image, is_image=True)
        if "range" not in self.description:
            return np.asarray(image, np.uint8)
        levels = self._levels(image)
        if not (np.abs(levels - 127.5) <= 127.5).all():
            low, high = self.description["range"]
            raise OutsideSpace(f"an image with values outside its bounds, {low:g} to {high:g}")
        return levels.astype(np.uint8)

    def _levels(self, image: Any) -> np.ndarray:
        low, high = self.description["range"]
        return np.rint((np.asarray(image, np.float64) - low) * (255 / (high - low)))

    def encode_rows(self, raw: np.ndarray) -> np.ndarray:
        """Encode many observations at once. They are not checked.

        A row of `raw` has each leaf's values in turn, with a discrete one as its number.
        """
        if self.pixels:
            images = (self._levels(raw) if "range" in self.description else raw).astype(np.uint8)
            images = images.reshape(-1, *self.description["space"]["shape"])
            return as_channels(images, self.channels_last).reshape(-1, *self.shape)
        if self._is_box:
            return self.scale(raw.astype(self.dtype, order="C"))
        encoded = np.zeros((len(raw), *self.shape), self.dtype)
        column = 0
        start = 0
        for _, leaf in parts_of(self._space):
            values = raw[:, column : column + math.prod(leaf.shape or ())]
            part = encoded[:, start : start + spaces.flatdim(leaf)]
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                sizes = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
                indices = values.astype(np.int64) - np.ravel(leaf.start)
                offsets = (sizes.cumsum() - sizes).astype(np.int64)
                np.put_along_axis(part, indices + offsets, values=1, axis=1)
            else:
                part[:] = values.astype(leaf.dtype)
            column += values.shape[1]
            start += part.shape[1]
        return self.scale(encoded)

    def scale(self, values: np.ndarray) -> np.ndarray:
        """Flat values with their bounds mapped to [-1, 1], if this encoder scales them."""
        return values if self._scaling is None else (values - self._scaling[0]) / self._scaling[1]


def spans_of(space: spaces.Space[Any]) -> Iterator[tuple[str, spaces.Space[Any], Span]]:
    """The `parts_of` a space, each with where it lies in the flat encoding."""
    start = 0
    for place, part in parts_of(space):
        stop = start + spaces.flatdim(part)
        yield place, part, (start, stop)
        start = stop


def measured_spans(space: spaces.Space[Any], images: Collection[str] = ()) -> tuple[Span, ...]:
    """Where a flat observation holds values that have units, unlike images and one-hot parts.

    `images` has the keys of any other entries of a Dict that a torso takes for images.
    """
    convolved = [f"[{key!r}]" for key in images]
    return tuple(
        span
        for place, part, span in spans_of(space)
        if isinstance(part, spaces.Box) and not (is_image(part) or place in convolved)
    )


def remembered_spans(space: spaces.Space[Any], table: Collection[Span] = ()) -> tuple[Span, ...]:
    """Where a flat observation holds what a history remembers.

    That is all but its `table`, its texts and its large arrays. Of MiniGrid's view, it is the cells
    that the agent can act on.
    """
    spans = []
    for _, part, (start, stop) in spans_of(space):
        if (start, stop) in table or isinstance(part, TextFlags):
            continue
        if isinstance(part, MiniGridCells) and part.is_view:
            first, last = part.within_reach
            spans.append((start + first, start + last))
        elif stop - start <= MAX_REMEMBERED:
            spans.append((start, stop))
    return tuple(spans)


def table_spans(space: spaces.Space[Any], rows: int) -> tuple[Span, ...]:
    """Where a flat observation holds something for each of this many rows."""
    return tuple(span for _, part, span in spans_of(space) if _has_rows(part, rows))


def _has_rows(leaf: spaces.Space[Any], rows: int) -> bool:
    if isinstance(leaf, spaces.Discrete):
        return bool(leaf.n == rows)  # It marks one of the rows.
    if is_image(leaf) or isinstance(leaf, TextFlags) or (leaf.shape or ())[:1] != (rows,):
        return False
    # The flags of a MultiDiscrete's rows line up only if the rows have the same sizes.
    return not isinstance(leaf, spaces.MultiDiscrete) or bool((leaf.nvec == leaf.nvec[0]).all())


def _exceeds_float32(space: spaces.Space[Any]) -> bool:
    """Whether any Box in the space, images aside, has values that float32 cannot hold exactly."""
    for _, box in parts_of(space):
        if not isinstance(box, spaces.Box) or is_image(box):
            continue
        if box.dtype == np.float64:
            return True
        is_integer = box.low.dtype.kind in "iu"
        if is_integer and np.abs([box.low, box.high], dtype=float).max() > MAX_EXACT_FLOAT32:
            return True
    return False


def _centres_and_spreads(space: spaces.Space[Any]) -> list[list[float]]:
    flat = spaces.flatten_space(space)
    assert isinstance(flat, spaces.Box)
    low, high = flat.low.astype(np.float64), flat.high.astype(np.float64)
    bounded = (low > -WIDEST_FINITE_BOUND) & (high < WIDEST_FINITE_BOUND) & (low < high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return [((high + low) / 2).tolist(), ((high - low) / 2).tolist()]


def describe_space(space: spaces.Space[Any], place: str = "") -> Space:
    """A space of fixed size as JSON, without the bounds of its Boxes.

    Args:
        place: Where the space lies in the observation, such as `['camera']`, for errors.
    """
    match space:
        case TextFlags():
            return {"kind": "Text", "shape": [TEXT_FLAGS]}
        case PaddedRows():
            item = {"shape": list(space.item_shape), "dtype": str(space.item_dtype)}
            return {"kind": "Sequence", "shape": list(space.shape), "item": item}
        case spaces.Box():
            return {"kind": "Box", "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {
                "kind": "MultiDiscrete",
                "n": space.nvec.tolist(),
                "start": space.start.tolist(),
            }
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "shape": list(space.shape)}
        case spaces.Tuple():
            return {
                "kind": "Tuple",
                "parts": [describe_space(part, place) for part in space.spaces],
            }
        case spaces.Dict():
            parts = [
                [key, describe_space(part, f"{place}[{key!r}]")]
                for key, part in space.spaces.items()
            ]
            return {"kind": "Dict", "parts": parts}
    raise UserError(
        f"qsweep cannot read observation{place}, which is a {type(space).__name__} space. It reads "
        "Box, Discrete, MultiDiscrete, MultiBinary and Text, a Sequence of Boxes with at most one "
        "for each value of a Discrete action, and a Tuple or Dict of those. Change it in "
        "env.wrappers, or drop it with gymnasium.wrappers:FilterObservation and its filter_keys."
    )


def leaves(space: Space, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Space]]:
    """The spaces inside Dicts and Tuples, each with its keys, in the order of their encoding."""
    if space["kind"] not in ("Dict", "Tuple"):
        yield path, space
        return
    keyed_parts = space["parts"] if space["kind"] == "Dict" else enumerate(space["parts"])
    for key, part in keyed_parts:
        yield from leaves(part, (*path, str(key)))


def nested(space: Space, values: Iterator[Any]) -> Any:
    """A value for each of the `leaves`, put into the space's Dicts and Tuples."""
    if space["kind"] == "Dict":
        return {key: nested(part, values) for key, part in space["parts"]}
    if space["kind"] == "Tuple":
        return tuple(nested(part, values) for part in space["parts"])
    return next(values)


def leaf_values(value: Any, space: Space) -> list[Any]:
    """The reverse of `nested`: what a value that is nested like the space holds for each leaf."""
    if "parts" not in space:
        return [value]
    if space["kind"] == "Dict":
        pairs = [(value[key], part) for key, part in space["parts"]]
    else:
        pairs = list(zip(value, space["parts"], strict=True))
    values = []
    for entry, part in pairs:
        if "parts" in part:
            values += leaf_values(entry, part)
        else:
            values.append(entry)
    return values


def _build_space(described: Mapping[str, Any]) -> spaces.Space[Any]:
    match described["kind"]:
        case "Text":
            return TextFlags()
        case "Sequence":
            item = described["item"]
            return PaddedRows(described["shape"][0], tuple(item["shape"]), item["dtype"])
        case "Box":
            return spaces.Box(0, 1, described["shape"], np.dtype(described["dtype"]).type)
        case "Discrete":
            return spaces.Discrete(described["n"], start=described["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(described["n"], start=described["start"])
        case "MultiBinary":
            return spaces.MultiBinary(described["shape"])
        case "Tuple":
            return spaces.Tuple([_build_space(part) for part in described["parts"]])
    return spaces.Dict([(key, _build_space(part)) for key, part in described["parts"]])
