"""The columns of a log, and the form in which every kind of file hands over its rows."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qsweep.envs.space_checks import parts_of
from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError

CSV_SUFFIXES, PARQUET_SUFFIX = (".csv", ".tsv", ".txt"), ".parquet"
CELLS_AT_ONCE = 2**19
"""Files are read and written in chunks of about this size, which bounds the memory they take."""

Columns = dict[str, list[str]]
"""The headings of each field of numbers, such as `{"mask": ["mask_0", "mask_1"]}`."""


class Chunk(NamedTuple):
    """Consecutive rows of a log, which are not yet checked against the task."""

    episode: Any
    """An Arrow array of text."""
    values: dict[str, np.ndarray]
    """For each field of the `Columns`, [row, column] numbers, with NaN for an empty cell."""
    columns: Columns
    place: Callable[[int], str]
    """Where one of these rows is, for a message."""


def observation_size(team: TeamSpec) -> int:
    return sum(math.prod(leaf.shape or ()) for _, leaf in parts_of(team.observation_space))


def numbered(field: str, count: int) -> list[str]:
    if field == "action" and count == 1:
        return [field]
    return [f"{field}_{number}" for number in range(count)]


def find_columns(place: str, header: Sequence[str], team: TeamSpec, masked: bool) -> Columns:
    """Those of the folded headings that are read, besides `episode`."""
    actions = team.actions
    needs = {
        "observation": ([observation_size(team)], f"value of {team.observation_space}"),
        "action": ([len(actions.parts)], "part of the action"),
    }
    if masked:
        sizes = [actions.outputs, actions.mask_size or actions.outputs]
        advice = "action. To learn without masks, set agent.use_action_mask: false"
        needs["mask"] = sizes[::-1] if team.mask_by_part else sizes, advice
    for heading in ("episode", "reward", "terminated"):
        if heading not in header:
            raise UserError(f"{place}: no column {heading}. It has: {', '.join(header)[:200]}.")
    columns = {field: _find_numbered(place, header, field, *need) for field, need in needs.items()}
    columns |= {
        field: [field] for field in ("reward", "terminated", "truncated", "step") if field in header
    }
    counts = Counter(header)
    for heading in ["episode", *all_headings(columns)]:
        if counts[heading] > 1:
            raise UserError(f"{place}: two columns are named {heading}.")
    return columns


def _find_numbered(
    place: str, header: Sequence[str], field: str, sizes: list[int], each: str
) -> list[str]:
    found = {heading for heading in header if re.fullmatch(rf"{field}_\d+", heading)}
    if sizes == [1] and field in header and not found:
        return [field]
    size = len(found) if len(found) in sizes else sizes[0]
    wanted = [f"{field}_{number}" for number in range(size)]
    if found == set(wanted):
        if sizes == [1] and field in header:
            raise UserError(f"{place}: {field} or {field}_0 could each be the {field}. Rename one.")
        return wanted
    if missing := [heading for heading in wanted if heading not in found]:
        flaw = f"no column {missing[0]}"
    else:
        flaw = f"{min(found - set(wanted))} is a column too many"
    names = numbered(field, size)
    span = names[0] if size == 1 else f"{names[0]} to {names[-1]}"
    raise UserError(f"{place}: {flaw}. The task needs {span}, one for each {each}.")


def all_headings(columns: Columns) -> list[str]:
    return [heading for headings in columns.values() for heading in headings]


def by_field(table: np.ndarray, columns: Columns) -> dict[str, np.ndarray]:
    """Split a [row, column] table that has `all_headings`."""
    stops = np.cumsum([len(headings) for headings in columns.values()])
    return dict(zip(columns, np.split(table, stops[:-1], axis=1), strict=True))
