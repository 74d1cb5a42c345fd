"""An environment's action mask as a flag for each of a network's outputs.

For an action of several parts, a mask is written in one of the `LAYOUTS`. Its shape says which.
An environment's first mask settles that for the later ones, and for the policy.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qsweep.envs.actions import Actions
from qsweep.envs.spaces import Space
from qsweep.errors import UserError

JOINT = "joint"
PARTS = "parts"
SWITCHES = "switches"
GYMNASIUM = "gymnasium"
LAYOUTS = {
    JOINT: "1 for each allowed action, else 0",
    PARTS: "1 for each allowed value of each part in turn, else 0",
    SWITCHES: "for each part in turn, 1 for each allowed value or for a switch that may be on",
    GYMNASIUM: "as in Gymnasium's sample: a switch must be off at 0, on at 1, and is free at 2",
}
"""What each layout's entries mean. The last two have one entry for a switch of a MultiBinary."""
NEVER = -1
"""No entry of a mask has this value."""


class PartEntries(NamedTuple):
    """How a mask by part is read. Each array has an item for each of `Actions.values`."""

    entry: np.ndarray
    """The mask's entry that decides on this value."""
    forbidding: np.ndarray
    """The value is forbidden if that entry equals this."""


def part_entries(actions: Actions, layout: str) -> PartEntries:
    """Which entry of a mask in this layout decides on each value of each part."""
    index: list[int] = []
    forbidding: list[int] = []
    entries = itertools.count()
    for leaf in actions.leaves:
        for size in leaf.sizes.tolist():
            if leaf.kind == "Box":  # A Box has no entries, since its bins may change.
                index += [0] * size
                forbidding += [NEVER] * size
            elif leaf.kind == "MultiBinary" and layout != PARTS:
                index += [next(entries)] * 2
                forbidding += [1 if layout == GYMNASIUM else NEVER, 0]
            else:
                index += itertools.islice(entries, size)
                forbidding += [0] * size
    return PartEntries(np.array(index), np.array(forbidding))


def mask_size(actions: Actions, layout: str) -> int:
    """How many entries a mask in this layout has."""
    if layout == JOINT:
        return math.prod(actions.parts)
    switches = sum(leaf.sizes.size for leaf in actions.leaves if leaf.kind == "MultiBinary")
    discrete = sum(int(leaf.sizes.sum()) for leaf in actions.leaves if leaf.kind != "Box")
    return discrete if layout == PARTS else discrete - switches


def usual_layout(actions: Actions) -> str:
    """The layout whose entries stand for the outputs, for a task that has shown no other."""
    return PARTS if actions.is_factored else JOINT


def joined(mask: Any, space: Space) -> np.ndarray:
    """A mask's entries in one row. As in Gymnasium's `sample`, the entry for a Box is None."""
    if not (isinstance(mask, Mapping) or _is_nested(mask)):
        return np.ravel(mask)
    return np.concatenate(_arrays(mask, space) or [np.zeros(0, bool)])


def _arrays(mask: Any, space: Space) -> list[np.ndarray]:
    """The innermost arrays of a mask, flattened and in the space's order."""
    if isinstance(mask, Mapping) and space["kind"] == "Dict":
        pairs = [(mask.get(key), part) for key, part in space["parts"]]
    elif _is_nested(mask):
        inner = space["parts"] if space["kind"] == "Tuple" else []
        pairs = list(zip(mask, itertools.chain(inner, itertools.repeat(space)), strict=False))
    else:
        return [np.ravel(mask)]
    return [array for entry, part in pairs if entry is not None for array in _arrays(entry, part)]


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))


def readings(mask: Any, actions: Actions) -> list[str]:
    """The layouts that the mask's shape and values fit."""
    entries = joined(mask, actions.space)
    layouts = [JOINT, PARTS]
    if mask_size(actions, SWITCHES) != mask_size(actions, PARTS):
        if (entries == 2).any():
            layouts += [GYMNASIUM]
        elif entries.dtype.kind in "iu":
            layouts += [SWITCHES, GYMNASIUM]
        else:
            layouts += [SWITCHES]
    layouts = [
        layout
        for layout in layouts
        if mask_size(actions, layout) == entries.size and _has_shape(mask, actions, layout)
    ]
    if len(layouts) < 2 or JOINT not in layouts:
        return layouts
    if len(actions.parts) == 1:
        return [JOINT]  # Both readings say the same.
    is_by_part = isinstance(mask, Mapping) or (isinstance(mask, tuple) and _is_nested(mask))
    if is_by_part or (_is_nested(mask) and len(set(map(np.size, mask))) > 1):
        return layouts[1:]  # A mask that is nested by part, or is ragged, cannot be joint.
    shape = np.shape(mask)
    table = tuple(actions.parts)
    has_a_row_for_each_part = len(shape) == 2 and [shape[1]] * shape[0] == actions.parts
    if shape == (*table, 1) or (shape == table and not has_a_row_for_each_part):
        return [JOINT]
    return layouts


def _has_shape(mask: Any, actions: Actions, layout: str) -> bool:
    """Whether a mask with the layout's number of entries also has them in the right arrays."""
    if len(actions.parts) == 1 or not (isinstance(mask, Mapping) or _is_nested(mask)):
        return layout != JOINT or _is_table(np.shape(mask), actions)
    lengths = [array.size for array in _arrays(mask, actions.space)]
    if layout == JOINT:
        is_regular = not isinstance(mask, Mapping) and len(set(lengths)) == 1
        return is_regular and _is_table(np.shape(mask), actions)
    ends_of_parts = part_entries(actions, layout).entry[np.cumsum(actions.parts) - 1] + 1
    return set(itertools.accumulate(lengths)) <= set(ends_of_parts.tolist())


def _is_table(shape: tuple[int, ...], actions: Actions) -> bool:
    """Whether an array of this shape is flat, or has an axis for each part."""
    axes = [size for size in shape if size > 1]
    parts = [size for size in actions.parts if size > 1]
    return len(axes) <= 1 or len(parts) <= 1 or axes == parts


def layout_of(mask: Any, actions: Actions, known: str | None = None) -> str:
    """The mask's layout. `known` is that of the environment's earlier masks."""
    fitting = readings(mask, actions)
    if known is not None and known in fitting:
        return known
    if fitting == [SWITCHES, GYMNASIUM] and joined(mask, actions.space).dtype != np.int8:
        fitting = [SWITCHES]  # Gymnasium takes only int8.
    if len(fitting) == 1 and not (fitting == [JOINT] and actions.is_factored):
        if (known, fitting) != (SWITCHES, [GYMNASIUM]):
            return fitting[0]
        fitting = [SWITCHES, GYMNASIUM]
    shown = " ".join(str(mask).split())[:80]
    raise UserError(f"The action mask is {shown}. {_advice(actions, fitting)}")


def _advice(actions: Actions, fitting: list[str]) -> str:
    """How to write a mask that fits exactly one usable layout, given the layouts that it fits."""
    if fitting == [SWITCHES, GYMNASIUM]:
        return (
            "A 1 could mean that a switch may be on or, as in Gymnasium's `sample`, that it must "
            "be. For the first, return bools, as `mask.astype(bool)` does. For the second, return "
            "int8 with a 2 in the first mask, or a tuple of the flags (off, on) for each switch."
        )
    if len(fitting) > 1:
        # The shape (2, 2) could also be a row for each part, so a third axis tells them apart.
        shape = (2, 2, 1) if actions.parts == [2, 2] else tuple(actions.parts)
        return (
            "It could have a flag for each combination, or for each value of each part. For "
            f"combinations, return an array of shape {shape}. For parts, return a tuple with an "
            "array for each part, as in `tuple(np.split(mask, "
            f"{actions.starts[1:].tolist()}))`."
        )
    if actions.is_factored:
        return (
            "It must have a 1 or a 0 for each value of each discrete part, "
            f"{mask_size(actions, PARTS)} in all, since each part is chosen by itself. For a mask "
            f"over combinations, {actions.way_to_join}."
        )
    advice = (
        f"It must have a 1 or a 0 for each of the {actions.outputs} actions, with 1 for those "
        "that are allowed."
    )
    if len(actions.parts) == 1:
        return advice
    return (
        f"{advice} Give that as an array of shape {tuple(actions.parts)}, or give an array for "
        "each part, nested like the space. Gymnasium sorts a Dict's keys."
    )


def output_flags(mask: Any, actions: Actions, known: str | None = None) -> np.ndarray:
    """Whether each output is allowed.

    A part in which the mask allows nothing is left unrestricted. A mask of flags that is all
    zeros allows no output.

    Args:
        known: The layout of the environment's earlier masks.
    """
    layout = layout_of(mask, actions, known)
    entries = joined(mask, actions.space)
    flags = allowed_rows(entries[None], actions, layout)[0]
    return flags if entries.any() or layout in (SWITCHES, GYMNASIUM) else ~flags


def allowed_outputs(mask: Any, actions: Actions, known: str | None = None) -> Any:
    """A flag for each allowed output, or True if there is no mask or it allows nothing.

    Last observations often allow nothing, yet a maximum over the mask must exist.

    Args:
        known: The layout of the environment's earlier masks.
    """
    if mask is not None and actions.space["kind"] != "Discrete":
        mask = output_flags(mask, actions, known)
    return mask if mask is not None and np.count_nonzero(mask) else True


def allowed_rows(masks: np.ndarray, actions: Actions, layout: str) -> np.ndarray:
    """`allowed_outputs` for many masks at once, from [row, entry] to [row, output] bool."""
    if layout == JOINT:
        return _opened(masks != 0, actions.branches)
    index, forbidding = part_entries(actions, layout)
    flags = _opened(masks[:, index] != forbidding, actions.parts)
    if actions.is_factored:
        return flags
    allowed, *others = np.split(flags, actions.starts[1:], axis=1)
    for other in others:
        allowed = (allowed[:, :, None] & other[:, None]).reshape(len(masks), -1)
    return allowed


def flags_by_part(allowed: np.ndarray, actions: Actions) -> np.ndarray:
    """The mask in the layout `PARTS` that gives these flags of the outputs."""
    if not actions.is_factored:
        table = allowed.reshape(actions.parts)
        axes = set(range(len(actions.parts)))
        allowed = np.concatenate([table.any(tuple(axes - {axis})) for axis in sorted(axes)])
    return allowed[part_entries(actions, PARTS).forbidding != NEVER]


def _opened(flags: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The flags, with every group of columns that allows nothing changed to allow everything."""
    is_shut = ~np.logical_or.reduceat(flags, np.cumsum(sizes) - sizes, axis=-1)
    return flags | is_shut.repeat(sizes, axis=-1)
