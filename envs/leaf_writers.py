"""Checking each leaf of a nested observation, and writing it into its place in the flat one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from qsweep.envs.fixed_size import PaddedRows, TextFlags, text_flags
from qsweep.envs.space_checks import check_observation

Writer = Callable[[Any, np.ndarray], None]
"""Checks one leaf's value, and writes its encoding into its place in a flat array of zeros."""
FEW_CHOICES = 16
"""The most parts of a MultiDiscrete for which a loop is quicker than NumPy."""


def writer_of(leaf: spaces.Space[Any], start: int, stop: int) -> Writer:
    """The writer of a leaf that lies from `start` to `stop`. Usual values skip the full check."""
    if isinstance(leaf, spaces.Discrete):
        low = int(leaf.start)
        return partial(_write_choice, leaf, range(low, low + int(leaf.n)), start - low)
    if isinstance(leaf, spaces.MultiDiscrete):
        return _ChoicesWriter(leaf, start)
    return partial(_write_values, leaf, slice(start, stop))


def _write_choice(
    leaf: spaces.Discrete, allowed: range, offset: int, value: Any, encoded: np.ndarray
) -> None:
    if not (isinstance(value, int | np.integer) and int(value) in allowed):
        check_observation(leaf, value)
    encoded[offset + int(value)] = 1


class _ChoicesWriter:
    """The `Writer` of a MultiDiscrete, whose flags begin at `start`."""

    def __init__(self, leaf: spaces.MultiDiscrete, start: int) -> None:
        self._leaf = leaf
        self._sizes = leaf.nvec.ravel().astype(np.uint64)
        self._starts = start + (self._sizes.cumsum() - self._sizes).astype(np.int64)
        self._shape_if_few = (
            leaf.shape if leaf.nvec.ndim == 1 and len(leaf.nvec) <= FEW_CHOICES else None
        )
        lows = leaf.start.ravel().tolist()
        self._parts = list(zip(lows, self._sizes.tolist(), self._starts.tolist(), strict=True))

    def __call__(self, value: Any, encoded: np.ndarray) -> None:
        values = np.asarray(value)
        if values.shape == self._shape_if_few and values.dtype.kind in "iu":
            for number, (low, size, start) in zip(values.tolist(), self._parts, strict=True):
                if not 0 <= number - low < size:
                    check_observation(self._leaf, value)
                encoded[start + number - low] = 1
            return
        indices = (values - self._leaf.start).ravel()
        # Without its sign, a negative index is too large as well.
        if indices.dtype != np.int64 or (indices.view(np.uint64) >= self._sizes).any():
            check_observation(self._leaf, value)
        encoded[self._starts + indices.astype(np.int64)] = 1


def _write_values(leaf: spaces.Space[Any], span: slice, value: Any, encoded: np.ndarray) -> None:
    if isinstance(leaf, TextFlags):
        encoded[span] = text_flags(value)
    elif isinstance(leaf, PaddedRows):
        encoded[span] = leaf.padded(value).ravel()
    elif isinstance(value, np.ndarray) and value.shape == leaf.shape and value.dtype == leaf.dtype:
        encoded[span] = value.ravel()
    else:
        check_observation(leaf, value)
        encoded[span] = np.asarray(value, leaf.dtype).ravel()
