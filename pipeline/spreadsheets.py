"""What any reader needs for a CSV that a spreadsheet saved: its header, and its numbers."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from qsweep.errors import UserError

MAX_TITLE_LINES = 200
ENCODING = "utf-8-sig"
SWALLOWED_ROWS = (
    "a quote opens here and takes in the lines below it, which look like rows. Remove the quote, "
    "or save the file from a spreadsheet."
)
_DELIMITERS = ",;\t|"
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\u200b\ufeff]")
_GROUP_MARKS = " '\N{RIGHT SINGLE QUOTATION MARK}"


class Cell(NamedTuple):
    place: str
    column: str
    text: str


@contextmanager
def explaining_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error


class MissingColumns(UserError):
    def __init__(self, message: str, headings: Sequence[str]) -> None:
        super().__init__(message)
        self.headings = headings
        """Those of the line that is most like a header."""


def tidied(cell: str) -> str:
    """Names that look the same must be the same, or one agent would silently become two."""
    return " ".join(_INVISIBLE.sub(" ", unicodedata.normalize("NFC", cell)).split())


def folded(cells: Sequence[str]) -> list[str]:
    return [tidied(cell).casefold().replace(" ", "_").replace("-", "_") for cell in cells]


def find_header(
    path: Path, lines: Sequence[str], names: Mapping[str, Sequence[str]]
) -> tuple[str, int, list[str]]:
    """The first line that some delimiter splits into all the wanted headings, with that one."""
    nearest: tuple[int, list[str], list[str]] | None = None
    for line, content in enumerate(lines[:MAX_TITLE_LINES], start=1):
        for delimiter in _DELIMITERS:
            cells = re.findall(rf'(?:^|[{delimiter}]) *(?:"([^"]*)"|([^{delimiter}]*))', content)
            header = folded(list(map("".join, cells)))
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


def swallows_rows(cell: str, delimiter: str, columns: int) -> bool:
    """Two ditto marks make one quoted cell of all that is between them."""
    lines = cell.split("\n")
    if len(lines) == 1 or cell.count(delimiter) < columns - 1:
        return False
    return any(is_number(piece.strip()) for line in lines for piece in line.split(delimiter))


def is_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def decimal_mark(cells: Sequence[Cell], delimiter: str) -> str:
    """A file has one, so any cell that shows it settles 1,234 for the others."""
    with_point = [number(cell.text, ".") for cell in cells]
    with_comma = [number(cell.text, ",") for cell in cells]
    readings = list(zip(cells, with_point, with_comma, strict=True))
    for (place, column, text), point, comma in readings:
        if point is None and comma is None:
            raise UserError(f"{place}: {column} is {text!r}, which is not a finite number.")
    if None in with_point and None in with_comma:
        place, _, text = cells[with_point.index(None)]
        other_place, _, other = cells[with_comma.index(None)]
        raise UserError(
            f"{place}: {text!r} has a decimal comma, but {other!r} ({other_place}) has a decimal "
            "point. Use one of the two throughout."
        )
    if None in with_point or None in with_comma:
        return "," if None in with_point else "."
    # Spreadsheets that write decimal commas separate by semicolons.
    if delimiter == ";" or any("," in cell.text for cell in cells):
        for (place, column, text), point, comma in readings:
            if point != comma:
                raise UserError(
                    f"{place}: {column} {text!r} could be {point:g} or {comma:g}. Save the numbers "
                    "without thousands separators, and with more or fewer than three decimals."
                )
    return "."


def number_pattern(decimal: str) -> str:
    """A regular expression for a number with this decimal mark."""
    whole = rf"(\d*|[1-9]\d{{0,2}}({_group_marks(decimal)}\d{{3}})+)"
    return rf"^[+-]?{whole}([{decimal}]\d*)?([eE][+-]?\d+)?$"


def _group_marks(decimal: str) -> str:
    return f"[{'.,'.replace(decimal, '')}{_GROUP_MARKS}]"


def number(cell: str, decimal: str) -> float | None:
    """None for what is not a finite number with this decimal mark."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not re.fullmatch(number_pattern(decimal), cell):
        return None
    try:
        value = float(re.sub(_group_marks(decimal), "", cell).replace(decimal, "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
