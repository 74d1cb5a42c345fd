"""Reads a CSV as a spreadsheet saves it, and names the line of anything unclear."""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from qsweep.errors import UserError
from qsweep.pipeline.spreadsheets import (
    ENCODING,
    SWALLOWED_ROWS,
    Cell,
    decimal_mark,
    explaining_read_errors,
    find_header,
    folded,
    is_number,
    number,
    swallows_rows,
    tidied,
)

MAX_BYTES, MAX_COLUMNS = 5_000_000, 2000

MLFLOW_PREFIXES = ("metrics.", "params.")


@dataclass(frozen=True)
class Row:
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
    """The named columns, in any order and case, below whatever title the file has.

    A column that is missing under its own name may have one of its `other_names`. `check` is given
    the cells of the other columns by place, before any of the named ones is refused.
    """
    lines = _read_text(path).split("\n")
    names = {
        name: [*folded([name]), *(other_names or {}).get(name, ())] for name in (*text, *numbers)
    }
    for spellings in names.values():
        spellings += [prefix + spelling for prefix in MLFLOW_PREFIXES for spelling in spellings]
    required = {column: spellings for column, spellings in names.items() if column not in optional}
    delimiter, header_line, header = find_header(path, lines, required)
    columns = _headings(f"{path}, line {header_line}", header, names)
    text = [column for column in text if column in columns]
    found: list[tuple[str, dict[str, str]]] = []
    others, unused = [], [heading for heading in header if heading not in columns.values()]
    for line, written in _records(path, lines, delimiter):
        place, cells = f"{path}, line {line}", list(map(tidied, written))
        if any(swallows_rows(cell, delimiter, len(columns)) for cell in written):
            raise UserError(f"{place}: {SWALLOWED_ROWS}")
        named = dict(zip(header, cells, strict=False))
        row = {column: named.get(heading, "") for column, heading in columns.items()}
        if line < header_line and all(row.values()) and all(is_number(row[n]) for n in numbers):
            raise UserError(
                f"{place}: this looks like a row, but the header is on line {header_line}. "
                "Move the header to the top."
            )
        if line <= header_line or not any(cells) or folded(cells[: len(header)]) == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{place}: there are more cells than the {len(header)} headings. "
                f"Put quotes around a name or number that holds {delimiter!r}."
            )
        found.append((place, row))
        others.append({heading: named.get(heading, "") for heading in unused})
        if len(found) > max_rows:
            raise UserError(f"{path} has more than {max_rows:,} rows, which is the limit.")
    if not found:
        raise UserError(f"{path} has a header but no rows.")
    check({place: rest for (place, _), rest in zip(found, others, strict=True)})
    for place, row in found:
        if empty := [columns[column] for column, cell in row.items() if not cell]:
            raise UserError(
                f"{place}: {empty[0]} is empty. Fill it in, or delete the row if it is a note "
                "or a total."
            )
    cells_with_numbers = [
        Cell(place, columns[name], row[name]) for place, row in found for name in numbers
    ]
    decimal = decimal_mark(cells_with_numbers, delimiter)
    values = (cast(float, number(cell.text, decimal)) for cell in cells_with_numbers)
    return [
        Row(place, {n: _unguarded(row[n]) for n in text}, {n: next(values) for n in numbers}, rest)
        for (place, row), rest in zip(found, others, strict=True)
    ]


def _read_text(path: Path) -> str:
    with explaining_read_errors(path):
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES // 10**6} MB, which is the limit.")
        return path.read_text(ENCODING)


def _records(path: Path, lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells."""
    import pandas  # A benchmark compares without reading a table, and need not wait for this.

    width = 1 + max(line.count(delimiter) for line in lines)
    if width > MAX_COLUMNS or width * len(lines) > 2 * MAX_BYTES:
        raise UserError(f"{path} has {width:,} columns, which is too many. Delete some.")
    try:
        table = pandas.read_csv(
            io.StringIO("\n".join(lines).replace("\0", " ")),
            sep=delimiter,
            names=range(width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pandas.errors.ParserError as error:
        if row := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            raise UserError(f"{path}, line {int(row[1]) + 1}: a quote is never closed.") from error
        raise UserError(f"{path} could not be read as CSV: {error}") from error
    line = 1
    for cells in table.to_numpy().tolist():
        yield line, cells
        line += 1 + "".join(cells).count("\n")


def _unguarded(cell: str) -> str:
    """`write_csv` puts a quote before text that a spreadsheet would take for a formula."""
    return re.sub(r"^'(?=[=+@-])", "", cell)


def _headings(place: str, header: list[str], names: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The heading of each column that the file has."""
    headings = {}
    for column, (name, *others) in names.items():
        own = [prefix + name for prefix in ("", *MLFLOW_PREFIXES)]
        found = [heading for heading in header if heading in own] or [
            heading for heading in header if heading in others
        ]
        if len(set(found)) > 1:
            raise UserError(
                f"{place}: {' or '.join(found)} could each be the {column}. Rename the one that "
                f"is to {column}."
            )
        if len(found) > 1:
            raise UserError(f"{place}: two columns are named {found[0]}.")
        if found:
            headings[column] = found[0]
    return headings
