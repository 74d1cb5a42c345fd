"""An action space as the outputs of a Q-network, and back.

Each number in an action is a *part*, which takes one of a few values. A `Box`'s are evenly spaced
between its bounds. The outputs lie in *branches*, and to act is to pick one output of each. A joint
action has one branch, with an output for each combination of values, the last part fastest. A
factored one has a branch for each part (Tavakoli et al. 2018).
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from qsweep.envs.space_checks import parts_of
from qsweep.envs.spaces import Space, describe_space, leaf_values, leaves, nested
from qsweep.errors import UserError

MAX_OUTPUTS = 1_000_000
MAX_JOINT = 64
"""The most combinations of discrete parts that are a joint action by default."""
FINE_BINS = 33
"""The bins that `auto` gives each continuous part of an action that has few."""
MAX_FINE_PARTS = 2
COARSE_BINS = 5
"""The bins that `auto` gives each of many continuous parts, which all share one reward."""
WIDEST_BOUND = 1e30
"""The size from which a float bound counts as none.

Environments also write "unbounded" as the largest number of the type.
"""
WIDEST_INTEGER = 2**53
"""The size from which an integer bound counts as none."""
KINDS = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)


class Layout(NamedTuple):
    """How a space becomes outputs: `env.action_bins` and `env.max_joint_actions`."""

    bins: int | Literal["auto"] = "auto"
    max_joint: int | Literal["multidiscrete"] | None = None


class Leaf(NamedTuple):
    """One of the spaces inside any Dicts and Tuples. Its arrays have an entry for each part."""

    path: tuple[str, ...]
    kind: str
    shape: tuple[int, ...]
    dtype: str
    low: np.ndarray
    high: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, path: tuple[str, ...], space: Space) -> Self:
        """The leaf for a described space, which lies under the keys `path`."""
        if "n" in space:
            shape = np.shape(space["n"])
            dtype = space.get("dtype", "int64")
            low = np.ravel(space["start"])
            sizes = np.ravel(space["n"])
            high = low + sizes - 1
        else:
            # The space is a Box, or a MultiBinary, for which the defaults stand.
            shape = tuple(space["shape"])
            dtype = space.get("dtype", "int8")
            low = np.array(space.get("low", [0] * math.prod(shape)), float)
            high = np.array(space.get("high", low + 1), float)
            is_float = np.dtype(dtype).kind == "f"
            distinct = np.where(low < high, np.inf, 1) if is_float else high - low + 1
            sizes = np.minimum(distinct, space.get("bins", 2)).astype(np.int64)
        return cls(
            path=path, kind=space["kind"], shape=shape, dtype=dtype, low=low, high=high, sizes=sizes
        )

    def values(self) -> np.ndarray:
        """The values of each part in turn. Unlike `linspace`, it hits 0 between opposite bounds."""
        low = self.low.repeat(self.sizes)
        high = self.high.repeat(self.sizes)
        gaps = (self.sizes - 1).repeat(self.sizes)
        steps = np.concatenate([np.arange(size, dtype=float) for size in self.sizes])
        values = (low * (gaps - steps) + high * steps) / gaps.clip(1)
        return (values if self.is_float else values.round()).clip(low, high).astype(self.dtype)

    def given(self, values: np.ndarray) -> Any:
        """A value for each part, in the form that the environment takes."""
        if self.kind == "Discrete":
            return int(values[0])
        return values.astype(self.dtype).reshape(self.shape)

    def checked(self, given: Any) -> np.ndarray:
        """The reverse of `given`. It raises ValueError for what is not in the space."""
        values = self.rounded(np.asarray(given, float).reshape(self.sizes.shape))
        if not self.contains(values).all():
            raise ValueError(given)
        return values

    @property
    def is_float(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """The values in the leaf's precision, in which a bound such as 0.1 is slightly off."""
        return values.astype(self.dtype) if self.is_float else values

    def contains(self, values: np.ndarray) -> np.ndarray:
        """Whether each of the `rounded` [..., part] values is in the space."""
        return (self.low <= values) & (values <= self.high) & (self.is_float | (values % 1 == 0))


@dataclass(frozen=True)
class Exact:
    """An action that is played as it is, in place of outputs, since it may lie between them."""

    action: Any


@dataclass(frozen=True)
class Actions:
    """The mapping between an action space and a network's outputs.

    Its fields are JSON, from which a policy file rebuilds it.
    """

    space: Space
    """The described action space, in which each Box also has its `low`, `high` and `bins`."""
    is_factored: bool = False

    @classmethod
    def of(cls, space: spaces.Space[Any], name: str, layout: Layout) -> Self:
        """The joint or factored outputs for an action space.

        Args:
            name: The environment's name, for errors.
        """
        _check_space(space, name)
        described = describe_space(space)
        bins = _bins_for(space) if layout.bins == "auto" else layout.bins
        for (_, leaf), (_, part) in zip(leaves(described), parts_of(space), strict=True):
            if isinstance(part, spaces.Box):
                low, high = part.low.ravel().tolist(), part.high.ravel().tolist()
                leaf.update(low=low, high=high, bins=bins)
            elif isinstance(part, spaces.MultiDiscrete) and part.dtype != np.int64:
                leaf.update(dtype=str(part.dtype))
        joint = cls(described)
        max_joint = layout.max_joint
        if max_joint == "multidiscrete":
            max_joint = MAX_OUTPUTS if isinstance(space, spaces.MultiDiscrete) else None
        limit = max_joint or (1 if joint.has_bins else MAX_JOINT)
        actions = cls(described, is_factored=len(joint.parts) > 1 and joint.outputs > limit)
        if actions.outputs > MAX_OUTPUTS:
            raise UserError(
                f"{name} has {actions.outputs:,} actions, and the limit is {MAX_OUTPUTS:,}. DQN "
                "needs a Q-value for each, so split the choice into several parts or steps."
            )
        return actions

    def is_like(self, other: Self) -> bool:
        """Whether each output stands for the same action, in whatever type of number."""

        def meaning(actions: "Actions") -> list[Any]:
            forms = [(leaf.path, leaf.kind, leaf.shape) for leaf in actions.leaves]
            return [actions.is_factored, actions.parts, forms]

        return meaning(self) == meaning(other) and np.array_equal(self.values, other.values)

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [Leaf.of(*leaf) for leaf in leaves(self.space)]

    @cached_property
    def parts(self) -> list[int]:
        """How many values each part has."""
        return [size for leaf in self.leaves for size in leaf.sizes.tolist()]

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """How many outputs each branch has."""
        return tuple(self.parts) if self.is_factored else (math.prod(self.parts),)

    @property
    def outputs(self) -> int:
        return sum(self.branches)

    @property
    def choices(self) -> int | None:
        """How many values the action has if it is one `Discrete`, and else None."""
        return self.outputs if self.space["kind"] == "Discrete" else None

    @property
    def has_bins(self) -> bool:
        return any(leaf.kind == "Box" for leaf in self.leaves)

    @property
    def bins(self) -> int:
        """The number of values that each continuous part is cut into, or 0 if there is none."""
        return max(leaf.get("bins", 0) for _, leaf in leaves(self.space))

    @property
    def way_to_join(self) -> str:
        """Advice for a message about what factored actions cannot do."""
        if (count := math.prod(self.parts)) > MAX_OUTPUTS:
            return "the action would need fewer parts or values"
        return f"set env.max_joint_actions: {count}, which gives each combination an output"

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each part begins, among the values of all parts in turn."""
        return np.cumsum(self.parts) - self.parts

    @cached_property
    def values(self) -> np.ndarray:
        """The values of all parts in turn."""
        return np.concatenate([leaf.values() for leaf in self.leaves], dtype=float)

    @cached_property
    def spans(self) -> list[slice]:
        """Which parts each leaf has."""
        stops = itertools.accumulate(leaf.sizes.size for leaf in self.leaves)
        return list(itertools.starmap(slice, itertools.pairwise([0, *stops])))

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each output, made of the values that it stands for."""
        texts = [f"{value:.0f}" if value % 1 == 0 else f"{value:.4g}" for value in self.values]
        if self.is_factored:
            return tuple(texts)
        by_part = (texts[i : i + size] for i, size in zip(self.starts, self.parts, strict=True))
        return tuple(map(",".join, itertools.product(*by_part)))

    @cached_property
    def part_names(self) -> list[str]:
        """A name for each part, such as `action[0]`, or `valve` in a Dict."""
        names = []
        for leaf in self.leaves:
            stem = ".".join(leaf.path) or "action"
            for index in np.ndindex(leaf.shape):
                names.append(f"{stem}{list(index)}" if index else stem)
        return names

    def __call__(self, outputs: Sequence[Any]) -> Any:
        """The action that `env.step` takes, from the output that was picked in each branch."""
        if self.space["kind"] == "Discrete":
            return outputs[0] + self.space["start"]
        if isinstance(outputs[0], Exact):
            return outputs[0].action
        return self._action(self.picked(outputs))

    def picked(self, outputs: Sequence[int]) -> np.ndarray:
        """The value that these outputs give each part."""
        if len(outputs) == len(self.parts):
            return self.values.take(outputs)
        # On so few numbers, NumPy's `unravel_index` takes several times as long.
        rest = outputs[0]
        places = []
        for start, size in self._parts_from_last:
            rest, place = divmod(rest, size)
            places.append(start + place)
        return self.values.take(places[::-1])

    @cached_property
    def _parts_from_last(self) -> list[tuple[int, int]]:
        """Where each part's `values` start and how many it has, with the last part first."""
        return list(zip(map(int, self.starts), map(int, self.parts), strict=True))[::-1]

    def _action(self, values: np.ndarray) -> Any:
        if "parts" not in self.space:
            return self.leaves[0].given(values)
        pairs = zip(self.leaves, self.spans, strict=True)
        return nested(self.space, (leaf.given(values[span]) for leaf, span in pairs))

    def read(self, action: Any) -> tuple[list[int], Exact] | None:
        """The outputs nearest to an action and the action itself, or None if it is not one."""
        with suppress(TypeError, ValueError, LookupError):
            entries = zip(self.leaves, leaf_values(action, self.space), strict=True)
            values = np.concatenate([leaf.checked(entry) for leaf, entry in entries])
            return self.nearest(values).tolist(), Exact(self._action(values))
        return None

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The [..., branch] outputs nearest to [..., part] values. A tie goes to the lower one."""
        steps = [edges.searchsorted(values[..., part]) for part, edges in enumerate(self._edges)]
        if self.is_factored:
            return self.starts + np.stack(steps, -1)
        return np.asarray(np.ravel_multi_index(steps, self.parts), np.int64)[..., None]

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        """The points half way between neighbouring values, for each part."""
        return [part[:-1] + np.diff(part) / 2 for part in np.split(self.values, self.starts[1:])]

    def first_best(self, scores: np.ndarray) -> np.ndarray:
        """The [..., branch] outputs with the highest of the [..., output] scores."""
        if not self.is_factored:
            return scores.argmax(-1)[..., None]
        by_part = np.split(scores, self.starts[1:], -1)
        return self.starts + np.stack([part.argmax(-1) for part in by_part], -1)


def _bins_for(space: spaces.Space[Any]) -> int:
    boxes = [part for _, part in parts_of(space) if isinstance(part, spaces.Box)]
    return FINE_BINS if sum(map(spaces.flatdim, boxes)) <= MAX_FINE_PARTS else COARSE_BINS


def _check_space(space: spaces.Space[Any], name: str) -> None:
    for place, part in parts_of(space):
        if not isinstance(part, KINDS) or not spaces.flatdim(part):
            raise UserError(
                "DQN needs actions that are Discrete, MultiDiscrete, MultiBinary or a Box, or a "
                f"Tuple or Dict of them, but action{place} of {name} is {part}."
            )
        if isinstance(part, spaces.Box) and not _is_bounded(part):
            raise UserError(
                "qsweep spreads env.action_bins values between the bounds of a Box, and "
                f"action{place} of {name} is unbounded: {part}. Give it the range that is worth "
                "trying, in its action_space or in a gymnasium.Wrapper under env.wrappers."
            )
    if not any(parts_of(space)):
        raise UserError(f"{name} has no action to choose: its action space is {space}.")


def _is_bounded(box: spaces.Box) -> bool:
    widest = WIDEST_BOUND if np.dtype(box.dtype).kind == "f" else WIDEST_INTEGER
    return box.is_bounded() and np.abs([box.low, box.high], dtype=float).max() < widest
