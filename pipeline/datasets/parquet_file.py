"""A log's rows from a Parquet file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qsweep.errors import UserError
from qsweep.pipeline.datasets.cells import CellReader, is_text
from qsweep.pipeline.datasets.chunks import Chunk, LogSchema, all_headings
from qsweep.pipeline.datasets.columns import VECTOR_FIELDS, find_columns
from qsweep.pipeline.spreadsheets.cells import folded
from qsweep.pipeline.spreadsheets.read_errors import explaining_read_errors

CELLS_AT_ONCE = 2**19
"""The approximate number of cells in a chunk, which bounds the memory that reading takes."""


def read_chunks(path: Path, schema: LogSchema) -> Iterator[Chunk]:
    """Yield the rows of a Parquet log, a chunk at a time."""
    try:
        with explaining_read_errors(path), pq.ParquetFile(path, pre_buffer=False) as file:
            names = _flattened(file.schema_arrow.empty_table()).column_names
            header = folded(names)
            columns = find_columns(str(path), header, schema)
            name_of = dict(zip(header, names, strict=True))
            wanted = {heading: name_of[heading] for heading in all_headings(columns)}
            width = sum(schema.sizes(key)[0] if key in VECTOR_FIELDS else 1 for key in columns)
            rows = max(CELLS_AT_ONCE // width, 256)
            cells = CellReader(columns, schema)
            start = 0
            for batch in file.iter_batches(rows, columns=list(wanted.values()), use_threads=False):
                table = _flattened(pa.Table.from_batches([batch]))
                arrays = {heading: _plain(table[name].chunk(0)) for heading, name in wanted.items()}
                yield cells.chunk(arrays, partial(_place, path, start))
                start += len(batch)
    except pa.ArrowException as error:
        raise UserError(f"{path} could not be read as Parquet: {error}") from error


def _flattened(table: Any) -> Any:
    """Split each column of records, as pandas stores dicts, into columns such as `obs.price`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _plain(column: Any) -> Any:
    """The column with any dictionary decoded, and with its text trimmed as a CSV's is.

    One stray word makes pandas store a column of numbers as text.
    """
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column):
        return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
    return column


def _place(path: Path, start: int, row: int) -> str:
    return f"{path}, row {start + row + 1}"
