"""Turning an observation of any fixed-size space into one array that a network can take."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from qsweep.errors import UserError

MOST_COLOURS = 4
WIDEST_FINITE_BOUND = 1e6
"""Environments write "unbounded" as the largest float too."""


class Encoder:
    """Pictures become uint8 [channel, height, width]; all else is flat, discrete parts one-hot.

    `description` is JSON, from which a policy file rebuilds the same encoder.
    """

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.description = description
        self._space = _build_space(description["space"])
        self._is_box = isinstance(self._space, spaces.Box)
        self.pixels: bool = description["pixels"]
        scaling = description["scaling"]
        self._scaling = scaling and np.array(scaling, np.float32)
        self.dtype = "uint8" if self._space.dtype == np.uint8 and self._is_box else "float32"
        self.shape: tuple[int, ...] = (spaces.flatdim(self._space),)
        if scaling:
            self.dtype = "float32"
        if self.pixels:
            self.shape = self(np.zeros(description["space"]["shape"], np.uint8)).shape

    @classmethod
    def of(cls, space: spaces.Space[Any], scaled: bool = False) -> Self:
        described = _describe_space(space)
        pixels = (
            isinstance(space, spaces.Box)
            and space.dtype == np.uint8
            and len(space.shape) in (2, 3)
            and bool((space.high == 255).all())
        )
        scaling = _centres_and_spreads(space) if scaled and not pixels else None
        return cls({"space": described, "pixels": pixels, "scaling": scaling})

    def __call__(self, observation: Any) -> np.ndarray:
        """The result may share memory with the observation."""
        if self._is_box:
            values = np.asarray(observation, self.dtype)
            if self.pixels:
                return _channels_first(values)
            values = values.reshape(self.shape)
        else:
            values = np.asarray(spaces.flatten(self._space, observation), np.float32)
        return self.scale(values)

    def scale(self, values: np.ndarray) -> np.ndarray:
        return values if self._scaling is None else (values - self._scaling[0]) / self._scaling[1]


def _channels_first(picture: np.ndarray) -> np.ndarray:
    if picture.ndim == 2:
        return picture[None]
    return (
        picture.transpose(2, 0, 1) if picture.shape[2] <= MOST_COLOURS < len(picture) else picture
    )


def _centres_and_spreads(space: spaces.Space[Any]) -> list[list[float]]:
    flat = spaces.flatten_space(space)
    assert isinstance(flat, spaces.Box)
    low, high = flat.low.astype(np.float64), flat.high.astype(np.float64)
    bounded = (low > -WIDEST_FINITE_BOUND) & (high < WIDEST_FINITE_BOUND) & (low < high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return [((high + low) / 2).tolist(), ((high - low) / 2).tolist()]


def _describe_space(space: spaces.Space[Any]) -> dict[str, Any]:
    match space:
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
            return {"kind": "Tuple", "parts": [_describe_space(part) for part in space.spaces]}
        case spaces.Dict():
            parts = [[key, _describe_space(part)] for key, part in space.spaces.items()]
            return {"kind": "Dict", "parts": parts}
    raise UserError(
        f"DQN needs observations of a fixed size (Box, Discrete, MultiDiscrete, MultiBinary, "
        f"or a Tuple or Dict of them), but this environment's have a {type(space).__name__} space."
    )


def _build_space(described: Mapping[str, Any]) -> spaces.Space[Any]:
    match described["kind"]:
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
