"""A log's rows from a CSV of any size, as a program or a spreadsheet saves it.

Arrow splits the text and converts the plain numbers. Only unusual cells, such as `TRUE` or
`1 234,5`, go through Python, and each distinct one only once in a chunk.
"""

import csv
from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qsweep.envs.vector import TeamSpec
from qsweep.errors import UserError
from qsweep.pipeline.logs.columns import Chunk, all_headings, by_field, find_columns
from qsweep.pipeline.spreadsheets import (
    ENCODING,
    MAX_TITLE_LINES,
    SWALLOWED_ROWS,
    Cell,
    decimal_mark,
    explaining_read_errors,
    find_header,
    is_number,
    number,
    number_pattern,
    swallows_rows,
    tidied,
)

REQUIRED = {
    "episode": ["episode"],
    "observation_0": ["observation_0", "observation"],
    "action": ["action", "action_0"],
    "reward": ["reward"],
    "terminated": ["terminated"],
}
WORDS = {"": np.nan, "true": 1.0, "false": 0.0}
BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN = 2**20, 2**10


def read_chunks(path: Path, team: TeamSpec, masked: bool) -> Iterator[Chunk]:
    with explaining_read_errors(path):
        yield from CsvFile(path, team, masked).chunks()


class CsvFile:
    """Its records are counted from 0 below the header. One may take up several lines."""

    def __init__(self, path: Path, team: TeamSpec, masked: bool) -> None:
        self._path = path
        with path.open(encoding=ENCODING) as file:
            lines = [line.rstrip("\n") for line in islice(file, MAX_TITLE_LINES)]
        if not any(map(str.strip, lines)):
            raise UserError(f"{path} is empty.")
        self._delimiter, self._header_line, self._header = find_header(path, lines, REQUIRED)
        place = f"{path}, line {self._header_line}"
        self._columns = find_columns(place, self._header, team, masked)
        self._headings = all_headings(self._columns)
        self._positions = {heading: position for position, heading in enumerate(self._header)}
        for line, title in enumerate(lines[: self._header_line - 1], start=1):
            numbers = sum(is_number(tidied(cell)) for cell in title.split(self._delimiter))
            if numbers >= len(self._headings) - 1:  # In a row, `terminated` may be a word.
                raise UserError(
                    f"{path}, line {line}: this looks like a row, but the header is on line "
                    f"{self._header_line}. Move the header to the top."
                )

    def chunks(self) -> Iterator[Chunk]:
        examples = self._examples_of_decimal_mark()
        decimal = decimal_mark(examples, self._delimiter)
        for records, episode, cells in self._batches():
            values = parse_numbers(cells, decimal)
            for index in np.flatnonzero(np.isinf(values))[:1]:
                # This raises, and says whether the cell is no number or has the other mark.
                decimal_mark([*examples, self._cell(records, cells, index)], self._delimiter)
            table = values.reshape(len(self._headings), -1).T
            place = partial(self._place_among, _compact(records))
            yield Chunk(episode, by_field(table, self._columns), self._columns, place)

    def _examples_of_decimal_mark(self) -> list[Cell]:
        """The first cell that settles the mark, or else some that could have either."""
        doubtful: dict[str, Cell] = {}
        for records, _, cells in self._batches():
            for mark in filter(partial(_holds, cells), ".,"):
                marked = np.flatnonzero(pc.match_substring(cells, mark))
                point, comma = (_matches(cells.take(marked), number_pattern(m)) for m in ".,")
                for index in marked[point != comma][:1]:
                    return [self._cell(records, cells, index)]
                if mark not in doubtful and point.any():
                    doubtful[mark] = self._cell(records, cells, marked[point.argmax()])
        return list(doubtful.values())

    def _batches(self) -> Iterator[tuple[np.ndarray, Any, Any]]:
        """The numbers of some records, their episodes, and their other cells column by column."""
        for records, batch in self._records():
            columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
            self._check_quotes(records, batch)
            reward = columns[self._positions["reward"]]
            is_repeated_header = pc.equal(pc.ascii_lower(reward), "reward")
            is_filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
            kept = np.flatnonzero(pc.and_not(is_filled, is_repeated_header))
            if len(kept) < len(records):
                columns = [column.take(kept) for column in columns]
            if len(kept):
                cells = pa.concat_arrays([columns[self._positions[h]] for h in self._headings])
                yield records[kept], columns[self._positions["episode"]], cells

    def _records(self) -> Iterator[tuple[np.ndarray, Any]]:
        """Arrow's batches of text, each with the numbers of its records."""
        blank: list[int] = []
        misfits: list[Any] = []

        def on_misfit(row: Any) -> str:
            """Arrow asks what to do with a row that has too few or too many cells."""
            if row.text.strip(f'{self._delimiter} \t"'):
                misfits.append(row)
                return "error"
            blank.append(row.number - self._header_line - 1)
            return "skip"

        names = [str(position) for position in range(len(self._header))]
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,  # With threads, Arrow does not know a misfit's number.
            block_size=BLOCK_BYTES + BLOCK_BYTES_PER_COLUMN * len(names),
            skip_rows=self._header_line,
            column_names=names,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_misfit,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        start = 0
        try:
            with pyarrow.csv.open_csv(self._path, reading, parsing, as_text) as batches:
                for batch in filter(len, batches):
                    ahead = np.arange(start, start + len(batch) + len(blank))
                    records = ahead[~np.isin(ahead, blank)][: len(batch)]
                    start = records[-1] + 1
                    yield records, batch
        except pa.ArrowInvalid as error:
            if misfits:
                raise self._refusal_of(misfits[0]) from error
            # Reading it again names bad UTF-8 or an open quote, or shows that there is no row.
            if sum(1 for _ in self._first_lines()):
                raise UserError(f"{self._path} could not be read as CSV: {error}") from error

    def _refusal_of(self, row: Any) -> UserError:
        place = self._place(row.number - self._header_line - 1)
        if "\n" in row.text.strip():
            return UserError(f"{place}: {SWALLOWED_ROWS}")
        advice = "Give it a cell, which may be empty, for each."
        if row.actual_columns > row.expected_columns:
            advice = f"Put quotes around a name or number that holds {self._delimiter!r}."
        return UserError(
            f"{place}: there are {row.expected_columns} headings, and this row has "
            f"{row.actual_columns} cells. {advice}"
        )

    def _check_quotes(self, records: np.ndarray, batch: Any) -> None:
        for column in batch.columns:
            if _holds(column, "\n"):
                for row in np.flatnonzero(pc.match_substring(column, "\n")):
                    if swallows_rows(column[row].as_py(), self._delimiter, len(self._header)):
                        raise UserError(f"{self._place(records[row])}: {SWALLOWED_ROWS}")

    def _cell(self, records: np.ndarray, cells: Any, index: Any) -> Cell:
        column, row = divmod(int(index), len(records))
        place = self._place(records[row])
        return Cell(place, self._headings[column], tidied(cells[index].as_py()))

    def _place_among(self, records: Any, row: int) -> str:
        return self._place(records[row])

    def _place(self, record: int) -> str:
        return f"{self._path}, line {next(islice(self._first_lines(), record, None))}"

    def _first_lines(self) -> Iterator[int]:
        """That of each record. Arrow does not count lines, so a message reads the file again."""
        with self._path.open(encoding=ENCODING) as file:
            reader = csv.reader(islice(file, self._header_line, None), delimiter=self._delimiter)
            line = self._header_line + 1
            try:
                for _ in reader:
                    yield line
                    line = self._header_line + reader.line_num + 1
            except csv.Error as error:  # A cell has outgrown the module's limit.
                raise UserError(f"{self._path}, line {line}: {SWALLOWED_ROWS}") from error


def _compact(records: np.ndarray) -> Any:
    """Every chunk's numbers are kept for messages, and without gaps they need no memory."""
    first, last = records[[0, -1]]
    return range(first, last + 1) if last - first + 1 == len(records) else records


def _holds(cells: Any, character: str) -> bool:
    """Whether any cell may hold it. Searching their bytes at once is far quicker than each."""
    return character.encode() in bytes(cells.buffers()[2] or b"")


def _matches(cells: Any, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def parse_numbers(cells: Any, decimal: str) -> np.ndarray:
    """An empty cell gives NaN, and one that is no finite number with this mark gives infinity."""
    is_odd = np.asarray(pc.or_(pc.ascii_is_alpha(cells), pc.equal(cells, "")))
    if decimal == "," and _holds(cells, "."):
        is_odd |= np.asarray(pc.match_substring(cells, "."))
    with_points = pc.replace_substring(cells, ",", ".") if decimal == "," else cells
    try:
        values = pc.if_else(is_odd, "0", with_points).cast(pa.float64())
    except pa.ArrowInvalid:
        is_odd |= ~_matches(with_points, r"^-?\d+(\.\d*)?([eE][+-]?\d+)?$")
        values = pc.if_else(is_odd, "0", with_points).cast(pa.float64())
    values = np.where(np.isfinite(values), values, np.inf)
    odd = cells.filter(is_odd).dictionary_encode()
    texts = map(tidied, odd.dictionary.to_pylist())
    distinct = [WORDS.get(text.lower(), number(text, decimal)) for text in texts]
    values[is_odd] = np.array([np.inf if x is None else x for x in distinct])[odd.indices]
    return values
