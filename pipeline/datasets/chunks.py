"""What a log is read for, and the form in which every kind of file hands over its rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qsweep.envs.action_masks import JOINT, PARTS, mask_size, usual_layout
from qsweep.envs.fixed_size import PaddedRows, TextFlags
from qsweep.envs.space_checks import parts_of
from qsweep.envs.spaces import leaves
from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError

CSV_SUFFIXES = (".csv", ".tsv", ".txt")
PARQUET_SUFFIX = ".parquet"

Columns = dict[str, list[str]]
"""The headings of each field, such as `{"mask": ["mask_0", "mask_1"]}`."""


def check_loggable(team: TeamSpec) -> None:
    """Refuse observations that do not have the same numbers in every row."""
    for place, part in parts_of(team.observation_space):
        if isinstance(part, TextFlags | PaddedRows):
            raise UserError(
                f"A log has a column for each number, and observation{place} is a text or a "
                "Sequence. Drop it or give it a fixed size, in env.wrappers."
            )


@dataclass(frozen=True)
class LogSchema:
    """The task that a log must fit, and the log's own names for things."""

    team: TeamSpec
    masked: bool
    """Whether the log's action masks are read."""
    step_limit: int | None = None
    """The most steps that an episode of the task has."""
    headings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The log's own headings for each field, from `train.log_columns`."""
    action_words: Sequence[str] = ()
    """The log's words for the actions, from `train.log_actions`."""

    def parts(self, field: str) -> dict[tuple[str, ...], int]:
        """How many values each part of an observation or an action has, by its keys."""
        if field == "action":
            return {leaf.path: len(leaf.sizes) for leaf in self.team.actions.leaves}
        paths = [path for path, _ in leaves(self.team.encoder.description["space"])]
        sizes = [math.prod(part.shape or ()) for _, part in parts_of(self.team.observation_space)]
        return dict(zip(paths, sizes, strict=True))

    def sizes(self, field: str) -> list[int]:
        """How many values a row may have for an observation, an action or a mask, usual first."""
        if not field.endswith("mask"):
            return [sum(self.parts(field).values())]
        return list(mask_layouts(self.team))


def mask_layouts(team: TeamSpec) -> dict[int, str]:
    """The layout of a logged mask by its size. Where two fit, it is as the environment's is."""
    layouts = [team.mask_layout or usual_layout(team.actions), PARTS]
    if not team.actions.is_factored:
        layouts.append(JOINT)
    by_size: dict[int, str] = {}
    for layout in layouts:
        by_size.setdefault(mask_size(team.actions, layout), layout)
    return {size: layout for size, layout in by_size.items() if size}


class Chunk(NamedTuple):
    """Consecutive rows of a log, which are not yet checked against the task."""

    episode: Any
    """Each row's label in an Arrow array of text, or None if the log labels no episodes."""
    values: dict[str, np.ndarray]
    """The [row, column] numbers of each other field, with NaN for an empty cell."""
    columns: Columns
    """A name for each column of the `values`."""
    place: Callable[[int], str]
    """Where one of these rows is, for a message."""


def numbered(field: str, count: int) -> list[str]:
    """The headings that qsweep itself gives to a field's columns."""
    if field == "action" and count == 1:
        return [field]
    return [f"{field}_{number}" for number in range(count)]


def all_headings(columns: Columns) -> list[str]:
    """The headings of all fields, in one list."""
    return [heading for headings in columns.values() for heading in headings]
