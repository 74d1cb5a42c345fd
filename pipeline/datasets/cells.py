"""Turning the cells of a CSV or Parquet log into numbers: digits, words, lists and times.

Arrow converts the plain numbers. Only unusual cells, such as `TRUE` or `1 234,5`, go through
Python, and each distinct one only once in a chunk.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qsweep.errors import UserError
from qsweep.pipeline.config.write import inline
from qsweep.pipeline.datasets.chunks import Chunk, Columns, LogSchema
from qsweep.pipeline.datasets.columns import VECTOR_FIELDS, needs
from qsweep.pipeline.datasets.times import seconds
from qsweep.pipeline.spreadsheets.cells import CellText, decimal_mark, is_number, number, tidied
from qsweep.pipeline.spreadsheets.csv_reader import holds

_TRUE = "true wahr vrai verdadero verdadeiro vero waar sant sand sann tosi prawda pravda истина"
_FALSE = "false falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda ложь"
TRUTH_VALUES = dict.fromkeys(_TRUE.split(), 1.0) | dict.fromkeys(_FALSE.split(), 0.0)
"""The number for each word for true or false, as spreadsheets write them in their languages."""
ANSWERS = dict.fromkeys(["yes", "y", "ja", "oui"], 1.0)
ANSWERS |= dict.fromkeys(["no", "n", "nein", "non"], 0.0)

_LIST_SYNTAX = r"np\.\w+|array|tensor|dtype=[\w.]+|[\[\](),;]"
Place = Callable[[int], str]
"""A function that says where a row of a chunk is in its file, for a message."""


class CellReader:
    """A converter of one log's rows from Arrow arrays to `Chunk`s."""

    def __init__(
        self,
        columns: Columns,
        schema: LogSchema,
        delimiter: str = ",",
        examples: Sequence[CellText] = (),
    ) -> None:
        """Settle the log's decimal mark and its words for the actions.

        Args:
            examples: The cells that settle a CSV's decimal mark.
        """
        self._columns = columns
        self._schema = schema
        self._delimiter = delimiter
        self._examples = examples
        self._decimal = decimal_mark(examples, delimiter)
        self._action_words = _action_words(schema)

    def chunk(self, arrays: Mapping[str, Any], place: Place) -> Chunk:
        """Convert some consecutive rows.

        Args:
            arrays: An Arrow array for each heading. Text must already be trimmed.
        """
        values = {}
        names = {}
        episode = None
        for field, headings in self._columns.items():
            cells = [arrays[heading] for heading in headings]
            if field == "episode":
                labels = [column.cast(pa.string()).fill_null("") for column in cells]
                episode = labels[0]
                if len(labels) > 1:
                    episode = pc.binary_join_element_wise(*labels, " ")
            elif field == "time":
                values[field] = np.sum([self._times(column) for column in cells], axis=0)
                names[field] = headings[:1] * 2
            else:
                values[field], names[field] = self._table(field, headings, cells, place)
        return Chunk(episode=episode, values=values, columns=names, place=place)

    def _table(
        self, field: str, headings: list[str], cells: list[Any], place: Place
    ) -> tuple[np.ndarray, list[str]]:
        """A field's [row, column] numbers, and a name for each column."""
        if field == "action" and self._is_in_words(cells):
            return self._actions(headings[0], cells[0], place)[:, None], headings
        if all(map(is_text, cells)) and not any(map(_holds_lists, cells)):
            table = self._text_table(field, headings, cells, place)
            names = headings
        else:
            tables = [
                self._column(field, heading, column, place)
                for heading, column in zip(headings, cells, strict=True)
            ]
            table = np.hstack(tables)
            names = [
                f"{heading}[{index}]" if part.shape[1] > 1 else heading
                for heading, part in zip(headings, tables, strict=True)
                for index in range(part.shape[1])
            ]
        if field in VECTOR_FIELDS:
            sizes = self._schema.sizes(field)
            if np.isnan(table[0, 0]) and np.isnan(table).all():  # Empty lists have no length.
                return np.full((len(table), sizes[0]), np.nan), names[:1] * sizes[0]
            if len(names) not in sizes:
                raise UserError(
                    f"{place(0)}: {', '.join(headings)[:200]} gives {len(names)} of the {field}'s "
                    f"values. {needs(field, self._schema)}"
                )
        elif field in ("reward", "step") and len(names) > 1:
            raise UserError(f"{place(0)}: the {field} must be one number, and has {len(names)}.")
        return table, names

    def _text_table(
        self, field: str, headings: list[str], cells: list[Any], place: Place
    ) -> np.ndarray:
        """The [row, column] numbers in columns of text.

        All columns are parsed in one call, since an image has thousands.
        """
        texts = pa.concat_arrays(cells)
        values = parse_numbers(texts, self._decimal, _words_of(field))
        unreadable = np.flatnonzero(np.isinf(values))
        if len(unreadable):
            index = unreadable[0]
            column, row = divmod(int(index), len(cells[0]))
            cell = CellText(place(row), headings[column], tidied(texts[index].as_py()))
            # This raises if the cell has the other decimal mark.
            decimal_mark([*self._examples, cell], self._delimiter)
            raise _not_a_number(cell)
        return values.reshape(len(cells), -1).T

    def _column(self, field: str, heading: str, column: Any, place: Place) -> np.ndarray:
        """The [row, value] numbers in one column, where a list in a cell gives several values."""
        if is_text(column) and not _holds_lists(column):
            return self._text_table(field, [heading], [column], place)
        if is_text(column):
            items = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, _LIST_SYNTAX, " "))
            column = pc.utf8_split_whitespace(pc.if_else(pc.equal(items, ""), None, items))
        if pa.types.is_temporal(column.type) or pa.types.is_binary(column.type):
            raise UserError(f"{place(0)}: {heading} is a {column.type}, and not a number.")
        if not pa.types.is_nested(column.type):
            return _floats(column)[:, None]
        return _list_table(field, heading, column, place)

    def _is_in_words(self, cells: list[Any]) -> bool:
        """Whether the action's cells are to be looked up as words for the actions."""
        if len(cells) > 1 or pa.types.is_nested(cells[0].type) or not _is_one_choice(self._schema):
            return False
        return bool(self._schema.action_words) or (is_text(cells[0]) and not _holds_lists(cells[0]))

    def _actions(self, heading: str, column: Any, place: Place) -> np.ndarray:
        """Each row's action, from a column of words or numbers."""
        distinct = column.cast(pa.string()).fill_null("").dictionary_encode()
        texts = [tidied(text) for text in distinct.dictionary.to_pylist()]
        values = [self._action(text) for text in texts]
        rows = np.asarray(distinct.indices)
        if None not in values:
            return np.array(values)[rows]
        unknown = values.index(None)
        cell = CellText(place(int(np.argmax(rows == unknown))), heading, texts[unknown])
        flaw = f"{cell.place}: {heading} is {cell.text!r}, which is not"
        if words := self._schema.action_words:
            raise UserError(f"{flaw} one of train.log_actions: {inline(list(words))}.")
        if is_number(cell.text):
            # This raises if the cell has the other decimal mark.
            decimal_mark([*self._examples, cell], self._delimiter)
        seen = sorted({text.casefold() for text in texts if text})[:50]
        raise UserError(
            f"{flaw} a number. Add the log's word for each of the task's "
            f"{self._schema.team.actions.outputs} actions, in the order of their numbers:\n"
            f"train:\n  log_actions: {inline(seen)}  # Put these in that order."
        )

    def _action(self, text: str) -> float | None:
        """The action that a cell names: NaN if the cell is empty, and None if it names none."""
        if not text:
            return np.nan
        words = self._action_words
        value = number(text, self._decimal)
        word = text.casefold() if value is None else value
        if word in words:
            return words[word]
        # Where the words are numbers themselves, no other number can be an action's own.
        if any(isinstance(word, float) for word in words):
            return None
        return TRUTH_VALUES.get(text.casefold(), value)

    def _times(self, column: Any) -> np.ndarray:
        """The [row, 2] times in a column of dates or numbers, in the form that `seconds` gives."""
        if not is_text(column):
            return seconds(column)
        first_filled_row = pc.index(pc.not_equal(column, ""), True).as_py()
        if not is_number(column[first_filled_row].as_py()):
            return seconds(column)
        values = parse_numbers(column, self._decimal, {})
        return np.where(np.isfinite(values), values, np.nan)[:, None].repeat(2, 1)


def _list_table(field: str, heading: str, column: Any, place: Place) -> np.ndarray:
    """The [row, value] numbers in a column of lists. An empty list gives a row of NaN."""
    items = column
    row_of_item = np.arange(len(column))
    while pa.types.is_nested(items.type):
        row_of_item = np.repeat(row_of_item, pc.list_value_length(items).fill_null(0))
        items = pc.list_flatten(items)
    values = parse_numbers(items, ".", _words_of(field)) if is_text(items) else _floats(items)
    unreadable = np.flatnonzero(np.isinf(values))
    if len(unreadable):
        index = unreadable[0]
        raise _not_a_number(CellText(place(row_of_item[index]), heading, str(items[index])))
    lengths = np.bincount(row_of_item, minlength=len(column))
    is_filled = lengths > 0
    width = lengths[is_filled.argmax()]
    ragged_rows = np.flatnonzero(is_filled & (lengths != width))
    if len(ragged_rows):
        row = ragged_rows[0]
        raise UserError(
            f"{place(row)}: {heading} has {lengths[row]} values, and {width} in the rows above."
        )
    table = np.full((len(column), max(width, 1)), np.nan)
    table[is_filled] = values.reshape(-1, table.shape[1])
    return table


def _is_one_choice(schema: LogSchema) -> bool:
    actions = schema.team.actions
    return len(actions.parts) == 1 and not actions.has_bins


def _action_words(schema: LogSchema) -> dict[str | float, float]:
    """Each action's number by its word. By default, the words are the environment's own."""
    actions = schema.team.actions
    given = schema.action_words
    if given and not _is_one_choice(schema):
        raise UserError("train.log_actions is for an action that is one choice, as of a Discrete.")
    if given and len(given) != actions.outputs:
        raise UserError(
            f"train.log_actions has {len(given)} words, and the task has {actions.outputs} "
            "actions. Give one for each, even if the log never takes it."
        )
    if not _is_one_choice(schema):
        return {}
    words: dict[str | float, float] = {}
    for word, action in zip(given or schema.team.action_names, actions.values, strict=True):
        value = number(tidied(word), ".")
        if value is None:
            words[tidied(word).casefold()] = float(action)
        elif given:
            words[value] = float(action)
    return words


def _words_of(field: str) -> Mapping[str, float]:
    """The words that stand for numbers in a field.

    `yes` is not taken for action 1, since it may as well be the word for action 0.
    """
    return TRUTH_VALUES if field == "action" else TRUTH_VALUES | ANSWERS


def _not_a_number(cell: CellText) -> UserError:
    return UserError(f"{cell.place}: {cell.column} is {cell.text!r}, which is not a finite number.")


def is_text(column: Any) -> bool:
    """Whether an Arrow array holds strings."""
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _holds_lists(cells: Any) -> bool:
    """Whether cells are written as Python prints a list, a tuple or an array.

    An accountant's `(5)` stands for -5, so a tuple must have its comma.
    """
    if not (holds(cells, "[") or holds(cells, "(")):
        return False
    return bool(matches(cells, r"^(\w*\()?\[|^\(.*,( |\)$)").any())


def _floats(column: Any) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def matches(cells: Any, pattern: str) -> np.ndarray:
    """Whether each cell of an Arrow array of text has a match of the regular expression."""
    return np.asarray(pc.match_substring_regex(cells, pattern))


def parse_numbers(cells: Any, decimal: str, words: Mapping[str, float]) -> np.ndarray:
    """Parse an Arrow array of text into floats.

    An empty cell gives NaN, and one that is no finite number gives infinity.

    Args:
        decimal: The decimal mark, `.` or `,`.
        words: The number that each lower-case word stands for, such as 1 for `true`.
    """
    is_unusual = np.asarray(pc.or_(pc.ascii_is_alpha(cells), pc.equal(cells, "")))
    if decimal == "," and holds(cells, "."):
        is_unusual |= np.asarray(pc.match_substring(cells, "."))
    with_points = pc.replace_substring(cells, ",", ".") if decimal == "," else cells
    try:
        values = pc.if_else(is_unusual, "0", with_points).cast(pa.float64())
    except pa.ArrowInvalid:
        is_unusual |= ~matches(with_points, r"^-?\d+(\.\d*)?([eE][+-]?\d+)?$")
        values = pc.if_else(is_unusual, "0", with_points).cast(pa.float64())
    values = np.where(np.isfinite(values), values, np.inf)
    unusual = cells.filter(is_unusual).dictionary_encode()
    known = {"": np.nan, **words}
    texts = map(tidied, unusual.dictionary.to_pylist())
    parsed = [known.get(text.lower(), number(text, decimal)) for text in texts]
    distinct_values = np.array([np.inf if value is None else value for value in parsed])
    values[is_unusual] = distinct_values[unusual.indices]
    return values
