"""Finding where a log's episodes end, and refusing rows that are out of order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qsweep.errors import UserError
from qsweep.models.batches import Log

ADVICE = "Sort the rows by episode and then by time, and give each episode a label of its own."


def last_rows(labels: list[Any], place: Callable[[int], str]) -> np.ndarray:
    """A flag for the last row of each episode, from each chunk's dictionary-encoded labels."""
    import pyarrow as pa
    import pyarrow.compute as pc

    written = pa.chunked_array(labels).combine_chunks()
    # A label is the same however its accents are encoded, and 7.0 is 7.
    spellings = pc.utf8_normalize(written.dictionary, "NFD")
    episodes = pc.replace_substring_regex(spellings, r"^(\d+)[.,]0$", r"\1").dictionary_encode()
    names, numbers = episodes.dictionary, episodes.indices.to_numpy()[written.indices.to_numpy()]

    def name(row: int) -> str:
        return repr(names[numbers[row]].as_py())

    # Episodes are numbered as they first appear, so a number falls only if one comes back.
    changes = np.diff(numbers)
    for row in np.flatnonzero(changes < 0)[:1] + 1:
        raise UserError(
            f"{place(row)}: episode {name(row)} comes back after episode {name(row - 1)}. {ADVICE}"
        )
    # A slip in one label would silently cut an episode in two.
    looks = pc.utf8_lower(pc.utf8_normalize(names, "NFKD"))
    looks = pc.replace_substring_regex(looks, r"\s|\.$", "")
    for row in numbers.searchsorted(np.flatnonzero(pc.equal(looks[1:], looks[:-1]))[:1] + 1):
        raise UserError(
            f"{place(row)}: episode {name(row)} looks like episode {name(row - 1)} above it. "
            "Spell them alike if they are one episode, and else make them differ more."
        )
    return np.append(changes != 0, True)


def check_order(
    log: Log, step: np.ndarray | None, truncated: np.ndarray | None, place: Callable[[int], str]
) -> None:
    def refuse(rows: np.ndarray, flaw: str) -> None:
        if rows.any():
            raise UserError(f"{place(int(rows.argmax()))}: {flaw}")

    def after(rows: np.ndarray) -> np.ndarray:
        """The rows that follow these within an episode."""
        return np.append(False, (rows & ~log.is_last)[:-1])

    if step is not None:
        refuse(after(np.roll(step, -1) <= step), f"step does not rise in its episode. {ADVICE}")
    refuse(
        ~log.has_action & ~log.is_last,
        "action is empty, but the episode goes on. Only its last row may be without one.",
    )
    for word, ended in {"terminated": log.terminated, "truncated": truncated}.items():
        if ended is not None:
            refuse(after(ended) & log.has_action, f"a step follows a {word} one. {ADVICE}")
