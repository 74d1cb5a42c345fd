"""Checking each cell of a log against the task's spaces, and encoding its rows for replay."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from qsweep.envs.action_masks import GYMNASIUM, allowed_rows
from qsweep.envs.space_checks import parts_of
from qsweep.envs.spaces import Encoder
from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError
from qsweep.pipeline.datasets.chunks import Chunk, Columns, mask_layouts

FLAGS = ("terminated", "truncated", "done")
LEAST_STRAYS = 10
"""The fewest values far out of bounds that count against a column, as environments overstep."""


class RowEncoder:
    """A checker and encoder of one log's chunks."""

    def __init__(self, team: TeamSpec) -> None:
        self._encoder = team.encoder
        self._actions = team.actions
        self._mask_layouts = mask_layouts(team)
        leaves = [leaf for _, leaf in parts_of(team.observation_space)]
        self._observation_limits = np.hstack([_limits(leaf, team.encoder) for leaf in leaves])
        self._bounds = np.hstack([_bounds(leaf) for leaf in leaves])
        self._strays = np.zeros(self._bounds.shape[1], int)
        """How many values of each column lie far outside their bounds."""

    def encode(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """Check a chunk, and return its arrays by their names in `Rows`."""
        _refuse_empty_label(chunk)
        has_action = ~np.isnan(chunk.values["action"]).all(1)
        arrays = {"has_action": has_action}
        if "next_observation" in chunk.values:
            arrays["has_next"] = ~np.isnan(chunk.values["next_observation"]).all(1)
        chunk = _filled(chunk, has_action, arrays.get("has_next"))
        values = chunk.values
        for field in sorted(values.keys() & {"observation", "next_observation"}):
            arrays[field] = self._observations(chunk, field)
        self._count_strays(values["observation"])
        arrays["action"] = self._outputs(chunk, has_action)
        for field in sorted(values.keys() & {"reward", "step"}):
            arrays[field] = values[field][:, 0].astype(np.float64)
        if "time" in values and "step" not in values:
            arrays["time"] = values["time"]
        arrays["terminated"], arrays["truncated"] = _ends(chunk)
        for field in sorted(values.keys() & {"mask", "next_mask"}):
            arrays[field] = self._allowed(chunk, field)
        if "mask" in values:
            is_allowed = np.take_along_axis(arrays["mask"], arrays["action"], 1)
            _refuse(chunk, "action", ~is_allowed & has_action[:, None], "the row's mask forbids")
        if not self._actions.is_factored:
            arrays["action"] = arrays["action"][:, 0]
        return arrays

    def check_bounds(self, name: str, columns: Columns, rows: int) -> None:
        """Refuse a column that is so often so far outside its bounds that it is the wrong one.

        Args:
            name: The log's name, for the message.
            rows: How many rows have been encoded.
        """
        wrong_columns = np.flatnonzero(self._strays >= max(LEAST_STRAYS, rows / 3))
        if len(wrong_columns):
            column = wrong_columns[0]
            low, high = self._bounds[:, column]
            raise UserError(
                f"{name}: {self._strays[column]:,} of the {rows:,} values of "
                f"{columns['observation'][column]} are far outside {low:g} to {high:g}, the "
                f"bounds of the observation's value {column}. If the log has another order than "
                "the space, name its columns in train.log_columns.observation. Gymnasium sorts a "
                "Dict's keys. Otherwise convert the log's units, or widen the space."
            )

    def _allowed(self, chunk: Chunk, field: str) -> np.ndarray:
        """The [row, output] flags of the outputs that a field of masks allows."""
        masks = chunk.values[field]
        layout = self._mask_layouts[masks.shape[1]]
        if layout == GYMNASIUM:
            _refuse(chunk, field, ~np.isin(masks, (0, 1, 2)), "is not 0, 1 or 2")
        else:
            masks = _flags(chunk, field)
        return allowed_rows(masks, self._actions, layout)

    def _count_strays(self, raw: np.ndarray) -> None:
        if not self._encoder.pixels:  # A pixel outside its bounds is refused at once.
            low, high = self._bounds
            margin = (high - low) / 4
            self._strays += ((raw < low - margin) | (raw > high + margin)).sum(0)

    def _observations(self, chunk: Chunk, field: str) -> np.ndarray:
        raw = chunk.values[field]
        low, high, is_whole = self._observation_limits
        is_outside = (raw < low) | (raw > high)
        if is_whole.any() and raw.dtype.kind == "f":
            is_outside |= (raw != np.rint(raw)) & (is_whole != 0)
        _refuse_outside(chunk, field, is_outside, low, high, is_whole)
        return self._encoder.encode_rows(raw)

    def _outputs(self, chunk: Chunk, has_action: np.ndarray) -> np.ndarray:
        """The [row, branch] outputs nearest to the logged actions, and 0 in a row without one."""
        leaves = self._actions.leaves
        given = chunk.values["action"]
        with np.errstate(over="ignore", invalid="ignore"):
            by_leaf = [
                leaf.rounded(given[:, span])
                for leaf, span in zip(leaves, self._actions.spans, strict=True)
            ]
            is_inside = np.hstack(
                [leaf.contains(values) for leaf, values in zip(leaves, by_leaf, strict=True)]
            )
        low, high, is_whole = np.hstack(
            [np.broadcast_arrays(leaf.low, leaf.high, not leaf.is_float) for leaf in leaves]
        )
        _refuse_outside(chunk, "action", ~is_inside & has_action[:, None], low, high, is_whole)
        return self._actions.nearest(np.hstack(by_leaf)) * has_action[:, None]


def _limits(leaf: spaces.Space[Any], encoder: Encoder) -> np.ndarray:
    """The lowest and highest value that encoding keeps, and whether a value must be whole.

    The shape is [3, column]. A Box's own bounds do not count here, since environments overstep
    them.
    """
    dtype = np.dtype(leaf.dtype)
    low: Any
    high: Any
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        low, high = np.ravel(leaf.start), np.ravel(leaf.start + (sizes - 1))
    elif "range" in encoder.description:
        low, high = encoder.description["range"]
        slack = (high - low) / 512  # This much still rounds to the first or last of 256 levels.
        low, high = low - slack, high + slack
    elif isinstance(leaf, spaces.MultiBinary) or dtype.kind == "b":
        low, high = 0, 1
    elif dtype.kind == "f":
        high = min(float(np.finfo(dtype).max), float(np.finfo(encoder.dtype).max))
        low = -high
    else:
        low, high = float(np.iinfo(dtype.name).min), float(np.iinfo(dtype.name).max)
    keeps_fractions = encoder.description["space"]["kind"] == "Box" and encoder.dtype != "uint8"
    is_whole = dtype.kind != "f" and not keeps_fractions
    size = math.prod(leaf.shape or ())
    return np.array([np.broadcast_to(limit, size) for limit in (low, high, is_whole)], float)


def _bounds(leaf: spaces.Space[Any]) -> np.ndarray:
    """A Box's own bounds, as [2, column]. Other spaces have only `_limits`."""
    if isinstance(leaf, spaces.Box):
        return np.array([leaf.low.ravel(), leaf.high.ravel()], float).clip(-1e300, 1e300)
    return np.tile([[-np.inf], [np.inf]], math.prod(leaf.shape or ()))


def _refuse_empty_label(chunk: Chunk) -> None:
    if chunk.episode is None:
        return
    row = chunk.episode.index("").as_py()
    if row >= 0:
        raise UserError(
            f"{chunk.place(row)}: episode is empty. Fill it in, or delete the row if it is a "
            "note or a total."
        )


def _filled(chunk: Chunk, has_action: np.ndarray, has_next: np.ndarray | None) -> Chunk:
    """The chunk with a harmless value in each cell that may be empty. Any other gap is refused."""
    values = dict(chunk.values)
    lacks_action = ~has_action[:, None]
    for field in sorted(values.keys() & {"action", "reward", *FLAGS}):
        values[field] = np.where(lacks_action & np.isnan(values[field]), 0, values[field])
    if has_next is None:
        values.pop("next_mask", None)
    else:
        stand_ins = {"next_observation": values["observation"], "next_mask": np.ones(1)}
        for field in sorted(values.keys() & stand_ins.keys()):
            values[field] = np.where(has_next[:, None], values[field], stand_ins[field])
    chunk = chunk._replace(values=values)
    for field, table in values.items():
        if field != "time":
            is_bad = ~np.isfinite(table)
            if field == "step":
                is_bad &= ~lacks_action
            _refuse(chunk, field, is_bad, "is not a finite number")
    for field in sorted(values.keys() & {"reward", "terminated"}):
        _refuse(
            chunk, field, lacks_action & (values[field] != 0), "needs an action, and that is empty"
        )
    return chunk


def _ends(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row is terminated, and whether it is truncated. `done` stands for either."""
    never = np.zeros(len(chunk.values["reward"]), bool)
    terminated, truncated, done = (
        np.logical_or.reduce(_flags(chunk, field), axis=1) if field in chunk.values else never
        for field in FLAGS
    )
    if "terminated" not in chunk.values:
        terminated = done & ~truncated
    return terminated, truncated | (done & ~terminated)


def _flags(chunk: Chunk, field: str) -> np.ndarray:
    values = chunk.values[field]
    _refuse(chunk, field, (values != 0) & (values != 1), "is not 0, 1, true or false")
    return values != 0


def _refuse_outside(
    chunk: Chunk, field: str, cells: np.ndarray, low: Any, high: Any, is_whole: Any
) -> None:
    """Refuse the first of the flagged cells, if there is any, with the limits of its column."""
    if cells.any():
        column = cells.argmax() % cells.shape[1]
        kind = "whole numbers" if is_whole[column] else "numbers"
        digits = 16 if is_whole[column] else 7
        span = f"{low[column]:.{digits}g} to {high[column]:.{digits}g}"
        _refuse(chunk, field, cells, f"is outside its space of {kind} from {span}")


def _refuse(chunk: Chunk, field: str, cells: np.ndarray, flaw: str) -> None:
    """Raise a `UserError` that names the first flagged [row, column] cell, if there is any."""
    if not cells.any():
        return
    row, column = divmod(int(cells.argmax()), cells.shape[1])
    headings = chunk.columns[field]
    values = chunk.values[field][row].astype(float)
    texts = [repr(value).removesuffix(".0") for value in values.tolist()]
    heading = headings[column]
    value = texts[column]
    if cells.shape[1] < len(headings):  # The flag is for all parts of a joint action.
        heading = field
        value = f"[{', '.join(texts)}]"
    if value == "nan":
        raise UserError(f"{chunk.place(row)}: {heading} is empty or NaN.")
    raise UserError(f"{chunk.place(row)}: {heading} is {value}, which {flaw}.")
