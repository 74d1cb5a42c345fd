"""An action space as the numbers from 0, which is how a Q-network's outputs count."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from qsweep.errors import UserError

MAX_ACTIONS = 1_000_000


@dataclass(frozen=True)
class Actions:
    """Of a `Discrete` space, or every combination of a `MultiDiscrete`, the last part fastest."""

    sizes: Any
    first: Any = 0
    """This and `sizes` are whole numbers, or for `MultiDiscrete` lists of them."""

    @classmethod
    def of(cls, space: spaces.Space[Any], name: str) -> Self:
        if isinstance(space, spaces.Discrete):
            actions = cls(int(space.n), int(space.start))
        elif isinstance(space, spaces.MultiDiscrete):
            actions = cls(space.nvec.tolist(), space.start.tolist())
        else:
            kind = "continuous" if isinstance(space, spaces.Box) else "not a single choice"
            raise UserError(
                f"DQN needs Discrete actions, or MultiDiscrete ones, but those of {name} are "
                f"{kind}: {space}."
            )
        if actions.count > MAX_ACTIONS:
            raise UserError(
                f"{name} has {actions.count:,} actions, and the limit is {MAX_ACTIONS:,}. DQN "
                "needs a Q-value for each, so split the choice into several steps."
            )
        return actions

    @property
    def parts(self) -> list[int]:
        return np.ravel(self.sizes).tolist()

    @property
    def count(self) -> int:
        return math.prod(self.parts)

    @property
    def names(self) -> tuple[str, ...]:
        firsts = np.ravel(self.first).tolist()
        ranges = [range(low, low + size) for low, size in zip(firsts, self.parts, strict=True)]
        return tuple(",".join(map(str, choice)) for choice in itertools.product(*ranges))

    def __call__(self, index: int) -> Any:
        """What the environment calls the action of this number."""
        if isinstance(self.sizes, int):
            return index + self.first
        return np.reshape(np.unravel_index(index, self.parts), np.shape(self.sizes)) + self.first

    def index(self, action: Any) -> int | None:
        """The number of what the environment calls `action`, or None if it has no such action."""
        with suppress(TypeError, ValueError):
            steps = np.ravel(np.asarray(action, float)) - np.ravel(self.first)
            if steps.size == len(self.parts) and (steps % 1 == 0).all():
                return int(np.ravel_multi_index(tuple(steps.astype(int)), self.parts))
        return None

    def is_by_part(self, mask: Any) -> bool:
        """Whether the mask has flags for each part in turn, and not for each combination."""
        return not isinstance(self.sizes, int) and np.shape(_joined(mask)) == (sum(self.parts),)

    def flags(self, mask: Any) -> Any:
        """A flag for each action, from either kind of mask."""
        if isinstance(self.sizes, int) or mask is None:
            return mask
        if not self.is_by_part(mask):
            return np.ravel(_joined(mask))
        by_part = np.split(np.asarray(_joined(mask)), np.cumsum(self.parts)[:-1])
        return np.prod(np.meshgrid(*by_part, indexing="ij"), axis=0).ravel()


def _joined(mask: Any) -> Any:
    is_nested = isinstance(mask, tuple) and all(np.ndim(part) for part in mask)
    return np.concatenate(mask) if is_nested else mask
