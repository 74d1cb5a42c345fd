"""The text and the numbers in a spreadsheet's cells, however its country writes them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from qsweep.errors import UserError

_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\u200b\ufeff]")
_GROUP_MARKS = " '\N{RIGHT SINGLE QUOTATION MARK}"


class CellText(NamedTuple):
    """A cell's text, with where it is for a message."""

    place: str
    column: str
    text: str


def tidied(cell: str) -> str:
    """A cell in Unicode's composed form, without invisible characters or extra spaces.

    Names that look the same must be the same, or one agent would silently become two.
    """
    return " ".join(_INVISIBLE.sub(" ", unicodedata.normalize("NFC", cell)).split())


def folded(cells: Sequence[str]) -> list[str]:
    """Headings as they are compared: in lower case, and with `_` between their words."""
    return [tidied(cell).casefold().replace(" ", "_").replace("-", "_") for cell in cells]


def is_number(cell: str) -> bool:
    """Whether a cell is a finite number with either decimal mark."""
    return number(cell, ".") is not None or number(cell, ",") is not None


def decimal_mark(cells: Sequence[CellText], delimiter: str) -> str:
    """The decimal mark of a file's numbers. A cell that is no number, or unclear, is refused.

    A file has one, so any cell that shows it settles 1,234 for the others.
    """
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
    """A cell's value, or None if it is not a finite number with this decimal mark."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not re.fullmatch(number_pattern(decimal), cell):
        return None
    try:
        value = float(re.sub(_group_marks(decimal), "", cell).replace(decimal, "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
