"""A log's rows from a Parquet file."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError
from qsweep.pipeline.logs.columns import CELLS_AT_ONCE, Chunk, all_headings, by_field, find_columns
from qsweep.pipeline.logs.csv_file import parse_numbers
from qsweep.pipeline.spreadsheets import explaining_read_errors, folded


def read_chunks(path: Path, team: TeamSpec, masked: bool) -> Iterator[Chunk]:
    try:
        with explaining_read_errors(path), pq.ParquetFile(path, pre_buffer=False) as file:
            names = file.schema_arrow.names
            columns = find_columns(str(path), folded(names), team, masked)
            headings, name_of = all_headings(columns), dict(zip(folded(names), names, strict=True))
            wanted = [name_of[heading] for heading in ["episode", *headings]]
            start, rows = 0, max(CELLS_AT_ONCE // len(wanted), 256)
            for batch in file.iter_batches(rows, columns=wanted, use_threads=False):
                place = partial(_place, path, start)
                episode, *others = batch.select(wanted).columns
                table = np.array(list(map(partial(_numbers, place), headings, others))).T
                labels = episode.cast(pa.string()).fill_null("")
                yield Chunk(labels, by_field(table, columns), columns, place)
                start += len(batch)
    except pa.ArrowException as error:
        raise UserError(f"{path} could not be read as Parquet: {error}") from error


def _place(path: Path, start: int, row: int) -> str:
    return f"{path}, row {start + row + 1}"


def _numbers(place: Callable[[int], str], heading: str, column: Any) -> np.ndarray:
    """A null gives NaN. Text is read too, since one stray word makes pandas store text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        values = parse_numbers(pc.utf8_trim_whitespace(column.fill_null("")), ".")
        for row in np.flatnonzero(np.isinf(values))[:1]:
            text = column[row].as_py()
            raise UserError(f"{place(row)}: {heading} is {text!r}, which is not a finite number.")
        return values
    if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        raise UserError(f"{place(0)}: {heading} is a {column.type}, and not one number.")
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
