"""A log's rows from a CSV of any size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qsweep.pipeline.datasets.cells import CellReader, matches
from qsweep.pipeline.datasets.chunks import Chunk, Columns, LogSchema, all_headings
from qsweep.pipeline.datasets.columns import USUAL_NAMES, find_columns
from qsweep.pipeline.spreadsheets.cells import CellText, folded, is_number, number_pattern, tidied
from qsweep.pipeline.spreadsheets.csv_reader import CsvReader, holds
from qsweep.pipeline.spreadsheets.header import MissingColumns
from qsweep.pipeline.spreadsheets.read_errors import explaining_read_errors


def read_chunks(path: Path, schema: LogSchema) -> Iterator[Chunk]:
    """Yield the rows of a CSV log, a chunk at a time."""
    with explaining_read_errors(path):
        reader, columns = _open(path, schema)
        examples = _examples_of_decimal_mark(reader, columns)
        cells = CellReader(columns, schema, reader.delimiter, examples)
        for records, arrays in reader.batches():
            place = partial(_place, reader, _compact(records))
            yield cells.chunk(dict(zip(reader.headings, arrays, strict=True)), place)


def _open(path: Path, schema: LogSchema) -> tuple[CsvReader, Columns]:
    """Find the file's header, and return a reader with the columns of each field.

    A header is known by its reward, since an observation or an action has many spellings.
    """
    rewards = [*folded(schema.headings.get("reward", ())), *USUAL_NAMES["reward"]]
    try:
        # Every log has at least an observation, an action and a reward.
        reader = CsvReader(path, {"reward": rewards}, least_headings=3)
    except MissingColumns as error:
        # This raises, with all that is missing and the lines to add.
        find_columns(f"{path}, line {error.nearest.line}", error.nearest.headings, schema)
        raise
    columns = find_columns(f"{path}, line {reader.header_line}", reader.headings, schema)
    # A line above the header is skipped as a title, unless it has as many numbers as a step has.
    least_numbers = max(len(_headings_of_numbers(columns)) - 1, 2)  # A flag may be a word.
    reader.check_titles(lambda cells: sum(map(is_number, cells)) >= least_numbers)
    return reader, columns


def _headings_of_numbers(columns: Columns) -> list[str]:
    return all_headings({key: columns[key] for key in columns if key not in ("episode", "time")})


def _examples_of_decimal_mark(reader: CsvReader, columns: Columns) -> list[CellText]:
    """The first cell that shows whether the file has decimal points or commas, as `1,5` does.

    If there is none, they are cells such as `1,500`, which could have either.
    """
    headings = _headings_of_numbers(columns)

    def cell(records: np.ndarray, cells: Any, index: Any) -> CellText:
        column, row = divmod(int(index), len(records))
        return CellText(reader.place(records[row]), headings[column], tidied(cells[index].as_py()))

    doubtful: dict[str, CellText] = {}
    for records, arrays in reader.batches():
        by_heading = dict(zip(reader.headings, arrays, strict=True))
        cells = pa.concat_arrays([by_heading[heading] for heading in headings])
        for mark in filter(partial(holds, cells), ".,"):
            marked = np.flatnonzero(pc.match_substring(cells, mark))
            fits_point = matches(cells.take(marked), number_pattern("."))
            fits_comma = matches(cells.take(marked), number_pattern(","))
            decisive = marked[fits_point != fits_comma]
            if len(decisive):
                return [cell(records, cells, decisive[0])]
            if mark not in doubtful and fits_point.any():
                doubtful[mark] = cell(records, cells, marked[fits_point.argmax()])
    return list(doubtful.values())


def _place(reader: CsvReader, records: Any, row: int) -> str:
    return reader.place(records[row])


def _compact(records: np.ndarray) -> Any:
    """The record numbers as a `range` if they have no gaps, and else as they are.

    Every chunk's numbers are kept for messages, and a range needs no memory for them.
    """
    first, last = records[[0, -1]]
    return range(first, last + 1) if last - first + 1 == len(records) else records
