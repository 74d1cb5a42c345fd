"""Spaces of a fixed size that stand in for text, a `Sequence`, and MiniGrid's view.

Each has the shape of its encoding, so other code can treat it as the space that it extends.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces

from qsweep.envs.space_checks import OutsideSpace, parts_of
from qsweep.envs.wrappers import layers_of

TEXT_FLAGS = 127
"""How many flags stand for a text. It is a prime, so that every byte moves a remainder."""
TRIGRAM_FACTORS = (65_536, 256, 1)
SPACE = ord(" ")
MINIGRID_CODES = (11, 6, 4)
"""How many objects, colours and states a cell of MiniGrid has. The agent's state is its heading."""


class TextFlags(spaces.MultiBinary):
    """A text, as flags for the runs of three bytes that it holds. Several runs share each flag."""

    def __init__(self) -> None:
        super().__init__(TEXT_FLAGS)


class PaddedRows(spaces.Box):
    """A `Sequence` of Boxes as a table. Each item is a row that ends in 1, and zeros follow."""

    def __init__(self, rows: int, item_shape: tuple[int, ...], item_dtype: Any) -> None:
        self.item_shape = item_shape
        self.item_dtype = np.dtype(item_dtype)
        dtype = np.result_type(item_dtype, np.float32).type
        super().__init__(-np.inf, np.inf, (rows, int(np.prod(item_shape)) + 1), dtype)

    def padded(self, items: Any) -> np.ndarray:
        """The table for these items."""
        rows, columns = self.shape
        table = np.zeros(self.shape, self.dtype)
        if len(items) > rows:
            raise OutsideSpace(
                f"a Sequence of {len(items)} items, where it may have one for each of the {rows} "
                "actions"
            )
        if len(items):
            table[: len(items), :-1] = np.reshape(items, (len(items), columns - 1))
            table[: len(items), -1] = 1
        return table


class MiniGridCells(spaces.MultiDiscrete):
    """MiniGrid's cells, each with the codes of its object, its colour and its state.

    Args:
        is_view: Whether they are what the agent sees, and not the whole grid.
    """

    def __init__(self, shape: tuple[int, ...], is_view: bool) -> None:
        super().__init__(np.broadcast_to(MINIGRID_CODES, shape))
        self.is_view = is_view

    @property
    def within_reach(self) -> tuple[int, int]:
        """Where the encoding of a view has the cell ahead, and then what the agent carries."""
        columns, rows, _ = self.shape
        # The agent stands in the last row of the middle column.
        stop = (columns // 2 + 1) * rows * sum(MINIGRID_CODES)
        return stop - 2 * sum(MINIGRID_CODES), stop


def text_flags(text: Any) -> np.ndarray:
    """The flags of a text, which is a string or its UTF-8 bytes as numbers. A 0 is padding."""
    return _flags_of(text.encode() if isinstance(text, str) else bytes(np.uint8(text)))


@lru_cache(maxsize=1024)
def _flags_of(text: bytes) -> np.ndarray:
    # The spaces give the first and the last word the same runs as they would have elsewhere.
    codes = np.array([SPACE, SPACE, *(code or SPACE for code in text), SPACE, SPACE])
    runs = np.lib.stride_tricks.sliding_window_view(codes, len(TRIGRAM_FACTORS))
    flags = np.zeros(TEXT_FLAGS, bool)
    flags[runs[runs[:, 1] != SPACE] @ TRIGRAM_FACTORS % TEXT_FLAGS] = True
    return flags


def with_fixed_size(
    space: spaces.Space[Any], env: Any, rows: int | None, reads_cells: bool
) -> spaces.Space[Any]:
    """An observation space with a stand-in for each part that needs one and can have one.

    Args:
        env: An instance, which shows whether it is MiniGrid's.
        rows: The most items that a `Sequence` may have, or None if nothing says.
        reads_cells: Whether MiniGrid's view is read as categories even without its mission.
    """
    is_minigrid = any(_is_minigrids(kind) for kind in type(layers_of(env)[-1]).__mro__)
    has_mission = any(_is_minigrids(type(part)) for _, part in parts_of(space))

    def stand_in(part: spaces.Space[Any]) -> spaces.Space[Any]:
        if isinstance(part, spaces.Dict):
            return spaces.Dict([(key, stand_in(entry)) for key, entry in part.items()])
        if isinstance(part, spaces.Tuple):
            return spaces.Tuple(map(stand_in, part.spaces))
        if isinstance(part, spaces.Text) or _is_minigrids(type(part)):
            return TextFlags()
        if (
            isinstance(part, spaces.Sequence)
            and isinstance(part.feature_space, spaces.Box)
            and rows
        ):
            return PaddedRows(rows, part.feature_space.shape, part.feature_space.dtype)
        if is_minigrid and (has_mission or reads_cells):
            return _as_cells(part, env)
        return part

    return stand_in(space)


def _is_minigrids(kind: type) -> bool:
    return kind.__module__.startswith("minigrid.")


def _as_cells(space: spaces.Space[Any], env: Any) -> spaces.Space[Any]:
    """The space as `MiniGridCells`, if it has the codes of a view or of the whole grid."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return space
    layers = layers_of(env)
    game = layers[-1]
    codes = len(MINIGRID_CODES)
    sides = [vars(layer).get("agent_view_size") for layer in layers]
    if space.shape in [(side, side, codes) for side in sides]:
        return MiniGridCells(space.shape, is_view=True)
    if space.shape == (game.width, game.height, codes):
        return MiniGridCells(space.shape, is_view=False)
    return space
