"""Splitting a CSV of any size into cells of text, and naming the line of anything unclear."""

import csv
import gzip
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qsweep.errors import UserError
from qsweep.pipeline.spreadsheets.cells import folded, is_number, tidied
from qsweep.pipeline.spreadsheets.header import cells_of_line, find_header

MAX_TITLE_LINES = 200
BLOCK_BYTES = 2**20
BLOCK_BYTES_PER_COLUMN = 2**10
SWALLOWED_ROWS = (
    "a quote opens here and takes in the lines below it, which look like rows. Remove the quote, "
    "or save the file from a spreadsheet."
)


class CsvReader:
    """A CSV's header, and the records below it. Blank rows and repeated headers are left out.

    Records are counted from 0, and one may take up several lines.
    """

    def __init__(
        self, path: Path, required: Mapping[str, Sequence[str]], least_headings: int = 1
    ) -> None:
        """Find the file's header.

        Args:
            required: The spellings of each column that the header must have.
            least_headings: The fewest filled cells that the header may have.
        """
        self.path = path
        with self._open_text() as file:
            lines = [line.rstrip("\n") for line in islice(file, MAX_TITLE_LINES)]
        if not any(map(str.strip, lines)):
            raise UserError(f"{path} is empty.")
        header = find_header(path, lines, required, least_headings)
        self.header_line, self.delimiter, self.headings = header
        self._titles = lines[: self.header_line - 1]
        self._least_cells = max(len(required), 2)

    def check_titles(self, is_row: Callable[[list[str]], bool]) -> None:
        """Refuse a row above the header, which would be lost."""
        for line, title in enumerate(self._titles, start=1):
            if is_row([tidied(cell) for cell in cells_of_line(title, self.delimiter)]):
                raise UserError(
                    f"{self.path}, line {line}: this looks like a row, but the header is on line "
                    f"{self.header_line}. Move the header to the top."
                )

    def batches(self) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """The numbers of some records, and their trimmed cells as an Arrow array a column.

        Each record must have a cell for each heading.
        """
        for records, batch in self._regular_batches():
            for column in batch.columns:
                if not holds(column, "\n"):
                    continue
                for row in np.flatnonzero(pc.match_substring(column, "\n")):
                    if self._swallows_rows(column[row].as_py(), len(self.headings)):
                        raise UserError(f"{self.place(records[row])}: {SWALLOWED_ROWS}")
            columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
            is_filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
            is_kept = np.array(is_filled)
            for row in self._rows_that_start_with_a_heading(columns):
                cells = [column[row].as_py() for column in columns]
                is_kept[row] &= not self._is_header(cells, records[row])
            if not is_kept.all():
                columns = [column.filter(is_kept) for column in columns]
            if is_kept.any():
                yield records[is_kept], columns

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """The place and the tidied cells of each record of a small file, as a person types it.

        A record may lack its last cells or have empty ones to spare, and a space may precede a
        quote.
        """
        with self._open_text() as file:
            text = "".join(islice(file, self.header_line, None))
        text = re.sub(rf'(?<![^{self.delimiter}\n]) +(?="(?!"))', "", text)
        width = len(self.headings)
        line = self.header_line + 1
        for record, written in enumerate(self._ragged_records(text, width)):
            place = f"{self.path}, line {line}"
            line += 1 + "".join(written).count("\n")
            if any(self._swallows_rows(cell, self._least_cells) for cell in written):
                raise UserError(f"{place}: {SWALLOWED_ROWS}")
            cells = [tidied(cell) for cell in written] + [""] * (width - len(written))
            if any(cells[width:]):
                raise UserError(f"{place}: {self._too_many_cells()}")
            if any(cells) and not self._is_header(cells[:width], record):
                yield place, cells[:width]

    def place(self, record: int) -> str:
        """The file and the line on which a record starts."""
        return f"{self.path}, line {next(islice(self._first_lines(), record, None))}"

    def _open(self) -> IO[bytes]:
        if self.path.suffix.lower() == ".gz":
            return io.BufferedReader(gzip.open(self.path))
        return self.path.open("rb")

    def _open_text(self) -> IO[str]:
        return io.TextIOWrapper(self._open(), "utf-8-sig")

    def _split(
        self, stream: IO[bytes], width: int, on_misfit: Callable[[Any], str], skip: int = 0
    ) -> Iterator[Any]:
        """Arrow's batches of text. It asks `on_misfit` about a record of another width."""
        names = [str(position) for position in range(width)]
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,  # With threads, Arrow does not know a misfit's number.
            block_size=BLOCK_BYTES + BLOCK_BYTES_PER_COLUMN * width,
            skip_rows=skip,
            column_names=names,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_misfit,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        try:
            with pyarrow.csv.open_csv(stream, reading, parsing, as_text) as batches:
                yield from filter(len, batches)
        except pa.ArrowInvalid as error:
            raise _Unsplit(f"{self.path} could not be read as CSV: {error}") from error

    def _regular_batches(self) -> Iterator[tuple[np.ndarray, Any]]:
        """Arrow's batches with their records' numbers. Only a blank record may differ in width."""
        blank: list[int] = []
        misfits: list[Any] = []

        def on_misfit(row: Any) -> str:
            if row.text.strip(f'{self.delimiter} \t"'):
                misfits.append(row)
                return "error"
            blank.append(row.number - self.header_line - 1)
            return "skip"

        start = 0
        try:
            with self._open() as stream:
                for batch in self._split(stream, len(self.headings), on_misfit, self.header_line):
                    ahead = np.arange(start, start + len(batch) + len(blank))
                    records = ahead[~np.isin(ahead, blank)][: len(batch)]
                    start = records[-1] + 1
                    yield records, batch
        except _Unsplit as error:
            if misfits:
                raise self._error_for(misfits[0]) from error
            # Reading it again names bad UTF-8 or an open quote, or shows that there is no row.
            if sum(1 for _ in self._first_lines()):
                raise

    def _ragged_records(self, text: str, width: int) -> list[list[str]]:
        """Each record's cells. One of another width is split again, at its own."""
        if not text.strip():
            return []
        misfits: list[Any] = []

        def on_misfit(row: Any) -> str:
            misfits.append(row)
            return "skip"

        records: list[list[str]] = []
        for batch in self._split(io.BytesIO(f"{text}\n".encode()), width, on_misfit):
            records += map(list, zip(*batch.to_pydict().values(), strict=True))
        for row in misfits:
            is_blank = not row.text.strip(f'{self.delimiter} \t"')
            cells = [] if is_blank else self._ragged_records(row.text, row.actual_columns)[0]
            records.insert(row.number - 1, cells)
        return records

    def _rows_that_start_with_a_heading(self, columns: list[Any]) -> np.ndarray:
        first = next(column for column, name in zip(columns, self.headings, strict=True) if name)
        if not pc.any(pc.match_substring_regex(first, r"\pL")).as_py():
            return np.array([], int)
        distinct = first.dictionary_encode()
        is_heading = np.isin(folded(distinct.dictionary.to_pylist()), self.headings)
        return np.flatnonzero(is_heading[distinct.indices])

    def _is_header(self, cells: Sequence[str], record: int) -> bool:
        """Whether a record repeats the header, as where two files were joined."""
        headings = folded(cells)
        if headings == self.headings:
            return True
        if sorted(headings) == sorted(self.headings):
            raise UserError(
                f"{self.place(record)}: the header is repeated here with its columns in another "
                "order. Save the two parts as files of their own, and name both."
            )
        return False

    def _swallows_rows(self, cell: str, cells_in_a_row: int) -> bool:
        """Whether a quoted cell holds rows, as two ditto marks make of all between them."""
        if "\n" not in cell or cell.count(self.delimiter) < cells_in_a_row - 1:
            return False
        return any(is_number(piece.strip()) for piece in re.split(rf"[{self.delimiter}\n]", cell))

    def _error_for(self, row: Any) -> UserError:
        """The error for a record that has the wrong number of cells."""
        place = self.place(row.number - self.header_line - 1)
        if "\n" in row.text.strip():
            return UserError(f"{place}: {SWALLOWED_ROWS}")
        if row.actual_columns > row.expected_columns:
            return UserError(f"{place}: {self._too_many_cells()}")
        return UserError(
            f"{place}: there are {row.expected_columns} headings, and this row has "
            f"{row.actual_columns} cells. Give it a cell, which may be empty, for each."
        )

    def _too_many_cells(self) -> str:
        return (
            f"there are more cells than the {len(self.headings)} headings. Put quotes around a "
            f"name, a number or a list that holds {self.delimiter!r}."
        )

    def _first_lines(self) -> Iterator[int]:
        """The line on which each record starts.

        Arrow does not count lines, so a message reads the file again.
        """
        with self._open_text() as file:
            reader = csv.reader(islice(file, self.header_line, None), delimiter=self.delimiter)
            line = self.header_line + 1
            try:
                for _ in reader:
                    yield line
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:  # A cell has outgrown the module's limit.
                raise UserError(f"{self.path}, line {line}: {SWALLOWED_ROWS}") from error


class _Unsplit(UserError):
    """Arrow has given up on the text."""


def holds(cells: Any, character: str) -> bool:
    """Whether any cell of an Arrow array may hold `character`.

    Searching their bytes at once is far quicker than searching each cell.
    """
    return character.encode() in bytes(cells.buffers()[2] or b"")
