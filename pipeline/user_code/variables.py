"""What a user's modules and classes keep in their variables during a run, for its checkpoints."""

import ast
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from qsweep.pipeline.user_code.snapshot import Snapshot, counter_from


class RunVariables:
    """Saves the variables that hold literals or counters, and names any others that change."""

    def __init__(self, take_snapshot: Callable[[], Snapshot]) -> None:
        self._take_snapshot = take_snapshot
        self._at_start = take_snapshot().digests
        self._settled: dict[str, str] | None = None

    def settle(self) -> None:
        """Call it once all code has run. What that has loaded, a resumed run will load again."""
        if self._settled is None:
            self._settled = self._take_snapshot().digests

    def get_state(self) -> dict[str, Any]:
        now, saved, unsaved = self._take_snapshot(), {}, []
        for label, found in now.digests.items():
            if found == self._at_start.get(label):
                continue
            if text := _as_text(now.value(label)):
                saved[label] = text
            elif self._settled is not None and found != self._settled.get(label):
                unsaved.append(label)
        return {"saved": saved, "unsaved": unsaved}

    def set_state(self, state: Mapping[str, Any]) -> None:
        now = self._take_snapshot()
        for label, text in state["saved"].items():
            now.assign(label, _from_text(text))


def _as_text(value: Any) -> str | None:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        if type(_from_text(text := repr(value))) is type(value):
            return text
    return None


def _from_text(text: str) -> Any:
    return counter_from(text) if text.startswith("count(") else ast.literal_eval(text)
