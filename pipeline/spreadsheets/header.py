"""Finding a CSV's header and its delimiter, below whatever title the file has."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from qsweep.errors import UserError
from qsweep.pipeline.spreadsheets.cells import folded, is_number

_DELIMITERS = ",;\t|"


class Header(NamedTuple):
    """A line of a file, taken as the names of its columns."""

    line: int
    delimiter: str
    headings: list[str]
    """The line's cells, as `folded` gives them."""


class MissingColumns(UserError):
    """No line has all the headings that are needed."""

    def __init__(self, message: str, nearest: Header) -> None:
        super().__init__(message)
        self.nearest = nearest
        """The line that is most like a header."""


def cells_of_line(line: str, delimiter: str) -> list[str]:
    """The cells of one line at the top of a file, where a title may leave a quote open."""
    cells = re.findall(rf'(?:^|[{delimiter}]) *(?:"([^"]*)"|([^{delimiter}]*))', line)
    return ["".join(cell) for cell in cells]


def find_header(
    path: Path, lines: Sequence[str], required: Mapping[str, Sequence[str]], least_headings: int
) -> Header:
    """The first line that some delimiter splits into a spelling of each required column.

    Args:
        path: The file, for messages.
        lines: The lines at the top of the file.
        required: The spellings of each column that the header must have.
        least_headings: The fewest filled cells that the header may have.
    """

    def lacking(header: Header) -> list[str]:
        headings = set(header.headings)
        return [column for column, spellings in required.items() if headings.isdisjoint(spellings)]

    candidates = []
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            header = Header(number, delimiter, folded(cells_of_line(line, delimiter)))
            if sum(map(bool, header.headings)) < least_headings:
                continue
            if not lacking(header):
                return header
            if len(lacking(header)) < len(required) or _is_words(header.headings):
                candidates.append(header)
    needs = f"It needs the columns {', '.join(required)}."
    if not candidates:
        raise UserError(f"{path} has no header. {needs}")
    nearest = min(
        candidates,
        key=lambda candidate: (len(lacking(candidate)), -sum(map(bool, candidate.headings))),
    )
    missing = ", ".join(sorted(lacking(nearest)))
    present = ", ".join(filter(None, nearest.headings))[:200]
    raise MissingColumns(
        f"{path}, line {nearest.line}: no column {missing}. {needs} It has: {present}.", nearest
    )


def _is_words(cells: Sequence[str]) -> bool:
    filled = list(filter(None, cells))
    return len(filled) > 1 and all(cell[0].isalpha() and not is_number(cell) for cell in filled)
