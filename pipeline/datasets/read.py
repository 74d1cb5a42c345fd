"""Reading a log: finding its files, checking its rows against the task, and encoding them."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qsweep.errors import UserError
from qsweep.models.batches import Log
from qsweep.pipeline.datasets.chunks import CSV_SUFFIXES, PARQUET_SUFFIX, Chunk, Columns, LogSchema
from qsweep.pipeline.datasets.episodes import LoggedEpisodes, Rows, from_sequence, from_transitions
from qsweep.pipeline.datasets.labels import Labels
from qsweep.pipeline.datasets.rows import RowEncoder

LEAST_LOST_STEPS = 10
"""The fewest lost steps for which `MOST_LOST_SHARE` applies."""
MOST_LOST_SHARE = 2 / 3
"""The largest share of its steps, or of its reward, that a log may lose and not be refused."""


class LoadedLog(NamedTuple):
    """A log that is ready to learn from."""

    log: Log
    returns: np.ndarray
    """The return of each whole episode. Loose steps have none."""
    lengths: np.ndarray
    note: str
    """How many of its steps are learned from, and anything else that its owner should know."""


def log_files(name: str) -> list[Path]:
    """The files that make up a log. None of them is read."""
    path = _locate(name)
    return [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))


def read_log(name: str, schema: LogSchema) -> LoadedLog:
    """Read a log, check it against the task, and put its rows into episodes.

    Args:
        name: A CSV or Parquet file, or the folder or the id of a local Minari dataset.
    """
    rows, labels, columns, place = _read_rows(name, schema)
    if rows.next_observation is None:
        episodes = from_sequence(rows, labels, columns, schema.step_limit, place)
    else:
        episodes = from_transitions(rows, labels)
    sentences = [_describe_steps(name, episodes, columns, place)]
    for field in ("observation", "action", "next_observation"):
        if field in columns:
            sentences.append(_describe_parts(columns[field], schema.parts(field)))
    if not columns.keys() & {"terminated", "done"}:
        sentences.append("It has no column terminated, so each end counts as a time limit.")
    note = " ".join(filter(None, sentences))
    return LoadedLog(
        log=episodes.log, returns=episodes.returns, lengths=episodes.lengths, note=note
    )


def _read_rows(
    name: str, schema: LogSchema
) -> tuple[Rows, Labels | None, Columns, Callable[[int], str]]:
    """The rows, their labels, the columns that they came from, and where each of them is."""
    encoder = RowEncoder(schema.team)
    pieces: dict[str, list[np.ndarray]] = {}
    labels = []
    places = []
    starts = [0]
    for chunk in _read_chunks(_locate(name), schema):
        for field, values in encoder.encode(chunk).items():
            pieces.setdefault(field, []).append(values)
        if chunk.episode is not None:
            labels.append(chunk.episode.dictionary_encode())
        places.append(chunk.place)
        starts.append(starts[-1] + len(chunk.values["reward"]))
    if not pieces:
        raise UserError(f"{name} has no rows.")
    encoder.check_bounds(name, chunk.columns, starts[-1])

    def place(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return places[index](row - starts[index])

    rows = Rows(**{field: np.concatenate(pieces.pop(field)) for field in list(pieces)})
    if not rows.has_action.any():
        raise UserError(f"{name} has no step to learn from: every action is empty.")
    return rows, Labels(labels) if labels else None, chunk.columns, place


def _describe_steps(
    name: str, episodes: LoggedEpisodes, columns: Columns, place: Callable[[int], str]
) -> str:
    """Say how many steps are learned from. A log that would lose most of its worth is refused."""
    log = episodes.log
    is_lost = log.has_action & log.is_last & ~log.terminated
    steps = int(log.has_action.sum())
    lost = int(is_lost.sum())
    if not lost:
        return f"Learning from all {steps:,} steps of {name}."
    cause = "are not terminated, and no row has what was seen next"
    advice = "Add the columns next_observation, or end each episode with its last observation."
    if "next_observation" in columns and "mask" in columns and "next_mask" not in columns:
        cause = "are not terminated, and no row has the mask of what was seen next"
        advice = "Add the columns next_mask, or set agent.use_action_mask: false."
    if len(episodes.gaps):
        clock = columns.get("step") or columns["time"]
        cause += f". {len(episodes.gaps):,} of them precede a gap in {clock[0]}, "
        cause += f"the first at {place(episodes.gaps[0])}"
        advice += f" If no step is missing, add {clock[0]} to train.log_columns.ignored."
    if lost == steps:
        raise UserError(f"{name} has no step to learn from: its steps {cause}. {advice}")
    lost_reward = np.abs(log.reward[is_lost]).sum()
    reward_share = lost_reward / np.abs(log.reward).sum() if lost_reward else 0.0
    if lost >= LEAST_LOST_STEPS and max(lost / steps, reward_share) > MOST_LOST_SHARE:
        raise UserError(
            f"{name} would lose {lost:,} of its {steps:,} steps, which hold {reward_share:.0%} of "
            f"its reward. They {cause}. {advice}"
        )
    return f"Learning from {steps - lost:,} of the {steps:,} steps of {name}. The others {cause}."


def _describe_parts(headings: list[str], parts: Mapping[tuple[str, ...], int]) -> str:
    """Say which column is which part of a Dict, whose keys Gymnasium may have sorted."""
    position = 0
    readings = []
    for path, size in parts.items():
        first = headings[position]
        last = headings[position + size - 1]
        key = ".".join(path)
        if key.casefold() not in first and not key.isdigit():
            span = first if size == 1 else f"{first} to {last}"
            readings.append(f"{span} as {key}")
        position += size
    return f"It reads {', '.join(readings)}." if readings and len(parts) > 1 else ""


def _locate(name: str) -> Path:
    """The log's file, or the `data` folder of its Minari dataset."""
    path = Path(name).expanduser()
    if path.is_file():
        suffix = path.suffix.lower()
        unpacked = Path(path.stem).suffix.lower() if suffix == ".gz" else suffix
        if unpacked not in CSV_SUFFIXES and suffix != PARQUET_SUFFIX:
            raise UserError(
                f"{name}: a log is a {', '.join(CSV_SUFFIXES)}, .csv.gz or {PARQUET_SUFFIX} file, "
                "or the folder of a Minari dataset."
            )
        return path
    # Minari documents this root. Asking it would import it, and create the folder.
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    for folder in (path / "data", path, root / name / "data"):
        if (folder / "metadata.json").is_file():
            return folder
    if path.is_dir():
        raise UserError(f"{name} is a folder, but no Minari dataset: it has no data/metadata.json.")
    raise UserError(
        f"There is no log {name}: no such file from {Path.cwd()}, and no such Minari dataset in "
        f"{root}."
    )


def _read_chunks(path: Path, schema: LogSchema) -> Iterator[Chunk]:
    # These import Arrow, which a run without logs should not wait for.
    from qsweep.pipeline.datasets import csv_file, minari_dataset, parquet_file

    if path.is_dir():
        return minari_dataset.read_chunks(path, schema)
    reader = parquet_file if path.suffix.lower() == PARQUET_SUFFIX else csv_file
    return reader.read_chunks(path, schema)
