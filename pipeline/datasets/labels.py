"""The labels of a log's episodes, as numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qsweep.errors import UserError

SORT_ADVICE = "Sort the rows by episode and then by time, and give each episode a label of its own."


class Labels:
    """Each row's episode, numbered in the order in which the episodes first appear."""

    def __init__(self, chunks: list[Any]) -> None:
        """Number the episodes.

        Args:
            chunks: Each chunk's labels, as a dictionary-encoded Arrow array of text.
        """
        import pyarrow as pa
        import pyarrow.compute as pc

        written = pa.chunked_array(chunks).combine_chunks()
        # A label is the same however its accents are encoded, and 7.0 is 7.
        spellings = pc.utf8_normalize(written.dictionary, "NFD")
        episodes = pc.replace_substring_regex(spellings, r"^(\d+)[.,]0$", r"\1").dictionary_encode()
        self._names = episodes.dictionary
        self.numbers: np.ndarray = episodes.indices.to_numpy()[written.indices.to_numpy()]

    def check_order(self, place: Callable[[int], str]) -> None:
        """Refuse an episode whose rows do not lie together under one label."""
        import pyarrow.compute as pc

        def name(row: int) -> str:
            return repr(self._names[self.numbers[row]].as_py())

        returning_rows = np.flatnonzero(self.numbers[1:] < self.numbers[:-1]) + 1
        if len(returning_rows):
            row = returning_rows[0]
            raise UserError(
                f"{place(row)}: episode {name(row)} comes back after episode {name(row - 1)}. "
                + SORT_ADVICE
            )
        # A slip in one label would silently cut an episode in two.
        simplified = pc.utf8_lower(pc.utf8_normalize(self._names, "NFKD"))
        simplified = pc.replace_substring_regex(simplified, r"\s|\.$", "")
        lookalikes = np.flatnonzero(pc.equal(simplified[1:], simplified[:-1])) + 1
        if len(lookalikes):
            row = self.numbers.searchsorted(lookalikes)[0]
            raise UserError(
                f"{place(row)}: episode {name(row)} looks like episode {name(row - 1)} above it. "
                "Spell them alike if they are one episode, and else make them differ more."
            )
