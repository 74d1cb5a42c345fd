"""A table of scores or references: the named columns of a small CSV."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import cast

from qsweep.errors import UserError
from qsweep.pipeline.spreadsheets.cells import CellText, decimal_mark, folded, is_number, number
from qsweep.pipeline.spreadsheets.read_errors import explaining_read_errors

MAX_BYTES = 5_000_000
MAX_COLUMNS = 2000

MLFLOW_PREFIXES = ("metrics.", "params.")


@dataclass(frozen=True)
class Row:
    """One row of a table, with its text and its numbers by column."""

    place: str
    """The file and line, for messages."""
    text: dict[str, str]
    numbers: dict[str, float]
    others: dict[str, str]
    """The cells of the columns that were not asked for."""


def read_table(
    path: Path,
    text: Sequence[str],
    numbers: Sequence[str],
    max_rows: int,
    other_names: Mapping[str, Sequence[str]] | None = None,
    optional: Sequence[str] = (),
    check: Callable[[Mapping[str, Mapping[str, str]]], None] = lambda others: None,
) -> list[Row]:
    """Read the named columns, in any order and case, below whatever title the file has.

    Args:
        text: The columns to read as text.
        numbers: The columns to read as numbers.
        other_names: The names that a column may have if it is missing under its own.
        optional: The columns of `text` that the file may lack.
        check: A function that may refuse the file. It is given the cells of the other columns by
            place, before any of the named ones is refused.
    """
    # It imports Arrow, for which a benchmark that reads no table need not wait.
    from qsweep.pipeline.spreadsheets.csv_reader import CsvReader

    names = {name: _spellings(name, other_names or {}) for name in (*text, *numbers)}
    required = {column: spellings for column, spellings in names.items() if column not in optional}
    with explaining_read_errors(path):
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES // 10**6} MB, which is the limit.")
        reader = CsvReader(path, required)
        header = reader.headings
        if len(header) > MAX_COLUMNS:
            raise UserError(f"{path} has {len(header):,} columns, which is too many. Delete some.")
        records = list(islice(reader.rows(), max_rows + 1))
    if len(records) > max_rows:
        raise UserError(f"{path} has more than {max_rows:,} rows, which is the limit.")
    columns = _headings(f"{path}, line {reader.header_line}", header, names)

    def named(cells: Sequence[str]) -> dict[str, str]:
        by_heading = dict(zip(header, cells, strict=False))
        return {column: by_heading.get(heading, "") for column, heading in columns.items()}

    def is_row(cells: Sequence[str]) -> bool:
        row = named(cells)
        return all(row.values()) and all(is_number(row[name]) for name in numbers)

    reader.check_titles(is_row)
    text = [column for column in text if column in columns]
    rows = [(place, named(cells)) for place, cells in records]
    unused = {name: index for index, name in enumerate(header) if name not in columns.values()}
    others = [{name: cells[index] for name, index in unused.items()} for _, cells in records]
    if not rows:
        raise UserError(f"{path} has a header but no rows.")
    check({place: rest for (place, _), rest in zip(rows, others, strict=True)})
    for place, row in rows:
        if empty := [columns[column] for column, cell in row.items() if not cell]:
            raise UserError(
                f"{place}: {empty[0]} is empty. Fill it in, or delete the row if it is a note "
                "or a total."
            )
    cells_with_numbers = [
        CellText(place, columns[name], row[name]) for place, row in rows for name in numbers
    ]
    decimal = decimal_mark(cells_with_numbers, reader.delimiter)
    values = (cast(float, number(cell.text, decimal)) for cell in cells_with_numbers)
    return [
        Row(
            place=place,
            text={name: _unguarded(row[name]) for name in text},
            numbers={name: next(values) for name in numbers},
            others=rest,
        )
        for (place, row), rest in zip(rows, others, strict=True)
    ]


def _spellings(name: str, other_names: Mapping[str, Sequence[str]]) -> list[str]:
    """The headings that a column may have, with its own name first."""
    plain = [*folded([name]), *other_names.get(name, ())]
    return plain + [prefix + spelling for prefix in MLFLOW_PREFIXES for spelling in plain]


def _unguarded(cell: str) -> str:
    """The cell without the quote that `write_csv` puts before text that looks like a formula."""
    return re.sub(r"^'(?=[=+@-])", "", cell)


def _headings(place: str, header: list[str], names: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The heading of each column that the file has."""
    headings = {}
    for column, (name, *others) in names.items():
        own = [prefix + name for prefix in ("", *MLFLOW_PREFIXES)]
        matches = [heading for heading in header if heading in own]
        if not matches:
            matches = [heading for heading in header if heading in others]
        if len(set(matches)) > 1:
            raise UserError(
                f"{place}: {' or '.join(matches)} could each be the {column}. Rename the one that "
                f"is to {column}."
            )
        if len(matches) > 1:
            raise UserError(f"{place}: two columns are named {matches[0]}.")
        if matches:
            headings[column] = matches[0]
    return headings
