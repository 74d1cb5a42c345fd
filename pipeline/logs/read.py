"""Reading a log: finding its files, checking its rows against the task, and encoding them."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError
from qsweep.models.batches import Log
from qsweep.pipeline.logs.columns import CSV_SUFFIXES, PARQUET_SUFFIX, Chunk
from qsweep.pipeline.logs.order import check_order, last_rows
from qsweep.pipeline.logs.rows import RowEncoder


def log_files(name: str) -> list[Path]:
    """The files that make up a log. None of them is read."""
    path = _locate(name)
    return [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))


def read_log(name: str, team: TeamSpec, masked: bool) -> Log:
    """`name` is a CSV or Parquet file, or the folder or the id of a local Minari dataset."""
    encode = RowEncoder(team)
    pieces: dict[str, list[np.ndarray]] = {}
    labels, places, starts = [], [], [0]
    for chunk in _read_chunks(_locate(name), team, masked):
        for field, values in encode(chunk).items():
            pieces.setdefault(field, []).append(values)
        labels.append(chunk.episode.dictionary_encode())
        places.append(chunk.place)
        starts.append(starts[-1] + len(chunk.episode))
    if not pieces:
        raise UserError(f"{name} has no rows.")

    def place(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return places[index](row - starts[index])

    arrays = {field: np.concatenate(pieces.pop(field)) for field in list(pieces)}
    step, truncated = arrays.pop("step", None), arrays.pop("truncated", None)
    log = Log(**arrays, is_last=last_rows(labels, place))
    check_order(log, step, truncated, place)
    if not (log.terminated | ~log.is_last).any():
        raise UserError(
            f"{name} has no step to learn from: none is terminated, and none is followed by "
            "another row of its episode. Give all rows of an episode the same label."
        )
    return log


def _locate(name: str) -> Path:
    """The log's file, or the `data` folder of its Minari dataset."""
    path = Path(name).expanduser()
    if path.is_file():
        if path.suffix.lower() not in (*CSV_SUFFIXES, PARQUET_SUFFIX):
            raise UserError(
                f"{name}: a log is a {', '.join(CSV_SUFFIXES)} or {PARQUET_SUFFIX} file, or the "
                "folder of a Minari dataset."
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


def _read_chunks(path: Path, team: TeamSpec, masked: bool) -> Iterator[Chunk]:
    # These import Arrow, which a run without logs should not wait for.
    from qsweep.pipeline.logs import csv_file, minari_dataset, parquet_file

    if path.is_dir():
        return minari_dataset.read_chunks(path, team, masked)
    reader = parquet_file if path.suffix.lower() == PARQUET_SUFFIX else csv_file
    return reader.read_chunks(path, team, masked)
