"""An environment's action mask as a flag for each of a network's outputs.

A mask has a flag for each action, or else it is *by part*, with flags for the values of each
discrete part in turn. Those may be nested like the space.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qsweep.envs.actions import Actions
from qsweep.envs.spaces import Space


def joined(mask: Any, space: Space) -> np.ndarray:
    """Its flags in one row. As in Gymnasium's `sample`, the entry for a Box is None."""
    if isinstance(mask, Mapping) and space["kind"] == "Dict":
        pairs = [(mask.get(key), part) for key, part in space["parts"]]
    elif isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        inner = space["parts"] if space["kind"] == "Tuple" else []
        pairs = list(zip(mask, itertools.chain(inner, itertools.repeat(space)), strict=False))
    else:
        return np.ravel(mask)
    rows = [joined(entry, part) for entry, part in pairs if entry is not None]
    return np.concatenate(rows) if rows else np.zeros(0, bool)


def is_by_part(mask: Any, actions: Actions) -> bool:
    space = actions.space
    return space["kind"] != "Discrete" and joined(mask, space).size == actions.mask_size


def output_flags(mask: Any, actions: Actions) -> Any:
    """From either kind of mask. The result is as long as it should be only if the mask was."""
    if actions.space["kind"] == "Discrete" or mask is None:
        return mask
    if not is_by_part(given := joined(mask, actions.space), actions):
        return given
    flags = np.ones(len(actions.maskable))
    flags[actions.maskable] = given
    if given.any():  # A part that allows nothing is left open, and the others keep their flags.
        flags += ~np.logical_or.reduceat(flags != 0, actions.starts).repeat(actions.parts)
    if actions.is_factored:
        return flags
    return functools.reduce(np.multiply.outer, np.split(flags, actions.starts[1:])).ravel()


def allowed_outputs(mask: Any, actions: Actions) -> Any:
    """The flags, but a branch in which the mask allows nothing is left open.

    Last observations often allow nothing, yet a maximum over the mask must exist.
    """
    if (flags := output_flags(mask, actions)) is None or not actions.is_factored:
        return flags if flags is not None and np.count_nonzero(flags) else True
    return _opened(flags != 0, actions.parts)


def allowed_rows(masks: np.ndarray, actions: Actions) -> np.ndarray:
    """`allowed_outputs` for many masks at once, from [row, flag] to [row, output] bool."""
    if masks.shape[1] != actions.mask_size:
        return _opened(masks, actions.branches)
    flags = np.ones((len(masks), len(actions.maskable)), bool)
    flags[:, actions.maskable] = masks
    flags = _opened(flags, actions.parts)
    return flags if actions.is_factored else np.all(flags[:, _values_of_outputs(actions)], axis=1)


def flags_by_part(allowed: np.ndarray, actions: Actions) -> np.ndarray:
    """The mask by part that gives these flags of the outputs."""
    if actions.is_factored:
        return allowed[actions.maskable]
    flags = np.zeros(len(actions.maskable), bool)
    flags[_values_of_outputs(actions)[:, allowed]] = True
    return flags[actions.maskable]


def _opened(flags: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Of the groups of columns with these sizes, one that allows nothing allows everything."""
    is_shut = ~np.logical_or.reduceat(flags, np.cumsum(sizes) - sizes, axis=-1)
    return flags | is_shut.repeat(sizes, axis=-1)


def _values_of_outputs(actions: Actions) -> np.ndarray:
    """[part, output]: which of `actions.values` each output of a joint action stands for."""
    return actions.starts[:, None] + np.indices(actions.parts).reshape(len(actions.parts), -1)
