"""Reads a CSV as a spreadsheet saves it, and names the line of anything unclear."""

import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from qsweep.errors import UserError

MAX_BYTES, MAX_COLUMNS, MAX_TITLE_LINES = 5_000_000, 2000, 200

MLFLOW_PREFIXES = ("metrics.", "params.")
_DELIMITERS = ",;\t|"
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\u200b\ufeff]")
_GROUP_MARKS = " '\N{RIGHT SINGLE QUOTATION MARK}"


class MissingColumns(UserError):
    def __init__(self, message: str, headings: Sequence[str]) -> None:
        super().__init__(message)
        self.headings = headings
        """Those of the line that is most like a header."""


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
        name: [*_folded([name]), *(other_names or {}).get(name, ())] for name in (*text, *numbers)
    }
    for spellings in names.values():
        spellings += [prefix + spelling for prefix in MLFLOW_PREFIXES for spelling in spellings]
    required = {column: spellings for column, spellings in names.items() if column not in optional}
    delimiter, header_line, header = _find_header(path, lines, required)
    columns = _headings(f"{path}, line {header_line}", header, names)
    text = [column for column in text if column in columns]
    found: list[tuple[str, dict[str, str]]] = []
    others, unused = [], [heading for heading in header if heading not in columns.values()]
    for line, written in _records(path, lines, delimiter):
        place, cells = f"{path}, line {line}", list(map(_tidied, written))
        if any(_swallows_rows(cell, delimiter, len(columns)) for cell in written):
            raise UserError(
                f"{place}: a quote opens here and takes in the lines below it, which look like "
                "rows. Remove the quote, or save the file from a spreadsheet."
            )
        named = dict(zip(header, cells, strict=False))
        row = {column: named.get(heading, "") for column, heading in columns.items()}
        if line < header_line and all(row.values()) and all(_is_number(row[n]) for n in numbers):
            raise UserError(
                f"{place}: this looks like a row, but the header is on line {header_line}. "
                "Move the header to the top."
            )
        if line <= header_line or not any(cells) or _folded(cells[: len(header)]) == header:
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
        (place, columns[name], row[name]) for place, row in found for name in numbers
    ]
    values = iter(_numbers(cells_with_numbers, delimiter))
    return [
        Row(place, {n: _unguarded(row[n]) for n in text}, {n: next(values) for n in numbers}, rest)
        for (place, row), rest in zip(found, others, strict=True)
    ]


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES // 10**6} MB, which is the limit.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error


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


def _swallows_rows(cell: str, delimiter: str, columns: int) -> bool:
    """Two ditto marks make one quoted cell of all that is between them."""
    lines = cell.split("\n")
    if len(lines) == 1 or cell.count(delimiter) < columns - 1:
        return False
    return any(_is_number(piece.strip()) for line in lines for piece in line.split(delimiter))


def _is_number(cell: str) -> bool:
    return _number(cell, ".", ",") is not None or _number(cell, ",", ".") is not None


def _tidied(cell: str) -> str:
    """Names that look the same must be the same, or one agent would silently become two."""
    return " ".join(_INVISIBLE.sub(" ", unicodedata.normalize("NFC", cell)).split())


def _unguarded(cell: str) -> str:
    """`write_csv` puts a quote before text that a spreadsheet would take for a formula."""
    return re.sub(r"^'(?=[=+@-])", "", cell)


def _folded(cells: Sequence[str]) -> list[str]:
    return [_tidied(cell).casefold().replace(" ", "_").replace("-", "_") for cell in cells]


def _find_header(
    path: Path, lines: Sequence[str], names: Mapping[str, Sequence[str]]
) -> tuple[str, int, list[str]]:
    """The first line that some delimiter splits into all the wanted headings, with that one."""
    nearest: tuple[int, list[str], list[str]] | None = None
    for line, content in enumerate(lines[:MAX_TITLE_LINES], start=1):
        for delimiter in _DELIMITERS:
            cells = re.findall(rf'(?:^|[{delimiter}]) *(?:"([^"]*)"|([^{delimiter}]*))', content)
            header = _folded(list(map("".join, cells)))
            lacking = [
                column for column, spellings in names.items() if set(spellings).isdisjoint(header)
            ]
            if not lacking:
                return delimiter, line, header
            is_words = len(header) > 1 and all(re.fullmatch(r"[^\W\d][\w ./-]*", h) for h in header)
            if len(lacking) < (len(nearest[1]) if nearest else len(names) + is_words):
                nearest = line, lacking, header
    needs = f"It needs the columns {', '.join(names)}."
    if nearest is None:
        raise UserError(f"{path} has no header. {needs}")
    line, lacking, header = nearest
    found = ", ".join(filter(None, header))[:200]
    raise MissingColumns(
        f"{path}, line {line}: no column {', '.join(sorted(lacking))}. {needs} It has: {found}.",
        header,
    )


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


def _numbers(cells: Sequence[tuple[str, str, str]], delimiter: str) -> list[float]:
    """A file has one decimal mark, so any cell that shows it settles 1,234 for the others."""
    with_point = [_number(cell, ".", ",") for _, _, cell in cells]
    with_comma = [_number(cell, ",", ".") for _, _, cell in cells]
    readings = list(zip(cells, with_point, with_comma, strict=True))
    for (place, column, cell), point, comma in readings:
        if point is None and comma is None:
            raise UserError(f"{place}: {column} is {cell!r}, which is not a finite number.")
    points = [value for value in with_point if value is not None]
    commas = [value for value in with_comma if value is not None]
    if len(points) < len(cells) and len(commas) < len(cells):
        place, _, cell = cells[with_point.index(None)]
        other_place, _, other = cells[with_comma.index(None)]
        raise UserError(
            f"{place}: {cell!r} has a decimal comma, but {other!r} ({other_place}) has a decimal "
            "point. Use one of the two throughout."
        )
    if len(points) != len(commas):
        return max(points, commas, key=len)
    # Spreadsheets that write decimal commas separate by semicolons.
    if delimiter == ";" or any("," in cell for _, _, cell in cells):
        for (place, column, cell), point, comma in readings:
            if point != comma:
                raise UserError(
                    f"{place}: {column} {cell!r} could be {point:g} or {comma:g}. Save the numbers "
                    "without thousands separators, and with more or fewer than three decimals."
                )
    return points


def _number(cell: str, decimal: str, group: str) -> float | None:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    marks = f"[{group}{_GROUP_MARKS}]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({marks}\d{{3}})+)"
    if not re.fullmatch(rf"[+-]?{whole}([{decimal}]\d*)?([eE][+-]?\d+)?", cell):
        return None
    try:
        value = float(re.sub(marks, "", cell).replace(decimal, "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
