"""Putting a log's rows into episodes, in which each row is followed by what was seen next.

A log has one of two layouts. Either the next row holds the next observation, and so the order of
the rows must be right. Or each row carries its own, and the rows may come in any order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qsweep.errors import UserError
from qsweep.models.batches import Log
from qsweep.pipeline.datasets.chunks import Columns
from qsweep.pipeline.datasets.labels import SORT_ADVICE, Labels

REGULAR_SHARE = 0.9
"""The share of a log's steps that must take about equally long for its clock to be regular."""


@dataclass
class Rows:
    """The encoded rows of a log, in the file's order. The first arrays are as in a `Log`."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    has_action: np.ndarray
    mask: np.ndarray | None = None
    step: np.ndarray | None = None
    time: np.ndarray | None = None
    """The [row, 2] times, as `times.seconds` gives them."""
    next_observation: np.ndarray | None = None
    next_mask: np.ndarray | None = None
    has_next: np.ndarray | None = None
    """Whether the row's next observation is filled in."""


class LoggedEpisodes(NamedTuple):
    """A log as replay takes it, and what became of its rows."""

    log: Log
    returns: np.ndarray
    """The return of each whole episode. Loose steps have none."""
    lengths: np.ndarray
    gaps: np.ndarray
    """The rows of the file that follow missing steps."""


def from_sequence(
    rows: Rows,
    labels: Labels | None,
    columns: Columns,
    step_limit: int | None,
    place: Callable[[int], str],
) -> LoggedEpisodes:
    """The episodes of rows whose next observation is in the row below.

    Args:
        columns: The headings of each field, for messages.
        step_limit: The task's time limit, which an episode without a label must not exceed.
        place: A function that says where a row is, for messages.
    """
    is_end = _episode_ends(rows, labels, place)
    is_cut = _precedes_gap(rows, is_end, columns, place)
    starts, returns, lengths = _totals(rows, is_end)
    if step_limit and not labels:
        overlong_starts = starts[lengths > step_limit]
        if len(overlong_starts):
            start = overlong_starts[0]
            raise UserError(
                f"{place(start)}: no episode ends within {step_limit:,} steps of here, which is "
                "the task's time limit. Add a column episode, step or truncated."
            )
    is_whole = _is_whole(rows, starts, lengths) & ~np.logical_or.reduceat(is_cut, starts)
    return LoggedEpisodes(
        log=_log(rows, is_end | is_cut),
        returns=returns[is_whole],
        lengths=lengths[is_whole],
        gaps=np.flatnonzero(is_cut) + 1,
    )


def _episode_ends(rows: Rows, labels: Labels | None, place: Callable[[int], str]) -> np.ndarray:
    """Whether each row is the last of its episode."""
    lacks_action = ~rows.has_action
    # Where a row without an action follows, that row holds the episode's last observation.
    next_has_action = np.append(rows.has_action[1:], True)
    if labels:
        labels.check_order(place)
        is_end = np.append(labels.numbers[1:] != labels.numbers[:-1], True)
        follows_truncation = _follows(rows.truncated & ~is_end)
        is_end |= (rows.truncated & next_has_action) | (lacks_action & follows_truncation)
        _refuse(
            _follows(rows.terminated & ~is_end) & rows.has_action,
            f"a step follows a terminated one. {SORT_ADVICE}",
            place,
        )
        misplaced = lacks_action & ~is_end
    else:
        is_end = ((rows.terminated | rows.truncated) & next_has_action) | lacks_action
        is_end[-1] = True
        if rows.step is not None:
            first_step = rows.step[rows.has_action].min()
            is_end[:-1] |= (rows.step[1:] == first_step) & next_has_action[:-1]
        misplaced = lacks_action & np.roll(is_end, 1)
    _refuse(
        misplaced,
        "action is empty, but the episode goes on. Only its last row may be without one.",
        place,
    )
    return is_end


def _precedes_gap(
    rows: Rows, is_end: np.ndarray, columns: Columns, place: Callable[[int], str]
) -> np.ndarray:
    """Whether steps are missing after each row, by its step or time. Neither may go backwards."""
    is_cut = np.zeros_like(is_end)
    if rows.step is not None:
        # A row that holds an observation alone may have no step, and NaN compares as false.
        strides = np.where(is_end[:-1], np.nan, np.diff(rows.step))
        strides[~rows.has_action[1:] & (strides <= 0)] = np.nan
        _refuse(np.append(False, strides <= 0), _falls(columns["step"][0]), place)
        is_cut[:-1] = strides > 1.5 * np.nanmin(strides, initial=np.inf)
    elif rows.time is not None:
        heading = columns["time"][0]
        _refuse(
            np.isnan(rows.time).all(1) & rows.has_action,
            f"{heading} is no number, and no date such as 2024-01-31 12:00, so the order of the "
            f"rows cannot be checked. If it is right, add {heading} to train.log_columns.ignored.",
            place,
        )
        strides = _durations(rows.time, is_end)
        _refuse(np.append(False, strides < 0), _falls(heading), place)
        is_cut[:-1] = _missed_beats(strides)
    return is_cut


def _follows(flagged: np.ndarray) -> np.ndarray:
    """Whether the row above each row is flagged."""
    return np.append(False, flagged[:-1])


def _refuse(flawed: np.ndarray, flaw: str, place: Callable[[int], str]) -> None:
    """Raise a `UserError` that names the first flawed row, if there is any."""
    if flawed.any():
        raise UserError(f"{place(int(flawed.argmax()))}: {flaw}")


def _falls(heading: str) -> str:
    """The message for a column of steps or times that is out of order."""
    return (
        f"{heading} does not rise in its episode. {SORT_ADVICE} If the order is right as it is, "
        f"add {heading} to train.log_columns.ignored."
    )


def _durations(time: np.ndarray, is_end: np.ndarray) -> np.ndarray:
    """The seconds from each row to the next of its episode, by the reading that fits the dates."""

    def misfit(reading: np.ndarray) -> tuple[int, int, float]:
        return int(np.isnan(reading).sum()), int((reading < 0).sum()), np.nansum(np.abs(reading))

    readings = [np.where(is_end[:-1], np.nan, np.diff(reading)) for reading in time.T]
    return min(readings, key=misfit)


def _missed_beats(durations: np.ndarray) -> np.ndarray:
    """Where a regular clock has skipped. A log of irregular events cannot show a gap."""
    known = durations[durations > 0]
    if not len(known):
        return np.zeros(len(durations), bool)
    beat = np.median(known)
    is_regular = np.mean(np.abs(known - beat) < beat / 4) >= REGULAR_SHARE
    return (durations > 1.5 * beat) & is_regular


def from_transitions(rows: Rows, labels: Labels | None) -> LoggedEpisodes:
    """The episodes of rows that carry their next observation.

    A row leads on to the one below only if that has this observation. Any other is followed by a
    new row that holds it alone.
    """
    episode = labels.numbers if labels else np.zeros(len(rows.reward), np.int8)
    if labels:
        episode = episode[_sort(rows, episode)]
    assert rows.next_observation is not None and rows.has_next is not None
    is_end = rows.terminated | rows.truncated | ~rows.has_action
    is_end |= np.append(episode[1:] != episode[:-1], True)
    is_same = rows.next_observation[:-1] == rows.observation[1:]
    leads_on = np.append(is_same.all(axis=tuple(range(1, is_same.ndim))), False)
    leads_on &= rows.has_next & ~is_end
    starts, returns, lengths = _totals(rows, is_end)
    is_broken = np.logical_or.reduceat(~leads_on & ~is_end, starts)
    is_whole = _is_whole(rows, starts, lengths) & ~is_broken
    are_numbered_rows = lengths.max() == 1 and not (rows.terminated | rows.truncated).all()
    # Where nothing but the file gives the order, one break may mean that all rows are shuffled.
    is_sorted = bool(labels) and (rows.step is not None or rows.time is not None)
    if are_numbered_rows or is_broken.mean() > (0.5 if is_sorted else 0):
        is_whole[:] = False
    return LoggedEpisodes(
        log=_log_with_next_rows(rows, leads_on),
        returns=returns[is_whole],
        lengths=lengths[is_whole],
        gaps=np.array([], int),
    )


def _log_with_next_rows(rows: Rows, leads_on: np.ndarray) -> Log:
    """The log, with a row inserted for each next observation that the row below does not hold.

    This drops `rows.next_observation`, so that its memory is free before the arrays are copied.
    """
    assert rows.next_observation is not None and rows.has_next is not None
    needs_row = rows.has_next & rows.has_action & ~leads_on & ~rows.terminated
    if rows.mask is not None and rows.next_mask is None:
        needs_row[:] = False  # The best next action is not known without its mask.
    places = np.flatnonzero(needs_row) + 1
    inserted = {"observation": rows.next_observation[needs_row], "is_last": True}
    if rows.next_mask is not None:
        inserted["mask"] = rows.next_mask[needs_row]
    rows.next_observation = None
    log = _log(rows, ~leads_on & ~needs_row)
    arrays = {
        name: np.insert(array, places, inserted.get(name, 0), axis=0)
        for name, array in log._asdict().items()
        if array is not None
    }
    return Log(**arrays)


def _sort(rows: Rows, episode: np.ndarray) -> np.ndarray | slice:
    """Put the rows in the order of their episodes and steps, and return that order."""
    keys = [episode]
    if rows.step is not None:
        keys.insert(0, np.where(rows.has_action, rows.step, np.inf))
    elif rows.time is not None:
        keys.insert(0, min(rows.time.T, key=lambda reading: np.isnan(reading).sum()))
    order = np.lexsort(keys)
    if (order[1:] > order[:-1]).all():
        return slice(None)
    for name, array in vars(rows).items():
        if array is not None:
            setattr(rows, name, array[order])
    return order


def _totals(rows: Rows, is_end: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each episode's first row, return and number of steps."""
    starts = np.flatnonzero(np.append(True, is_end[:-1]))
    lengths = np.add.reduceat(rows.has_action, starts, dtype=np.int64)
    return starts, np.add.reduceat(rows.reward, starts), lengths


def _is_whole(rows: Rows, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Whether each episode counts as whole.

    Logging may have stopped in the middle of a short last episode.
    """
    is_whole = lengths > 0
    is_whole[-1] &= rows.terminated[starts[-1] :].any() or lengths[-1] == lengths.max()
    return is_whole


def _log(rows: Rows, is_last: np.ndarray) -> Log:
    return Log(
        observation=rows.observation,
        action=rows.action,
        reward=rows.reward,
        terminated=rows.terminated,
        has_action=rows.has_action,
        is_last=is_last,
        mask=rows.mask,
    )
