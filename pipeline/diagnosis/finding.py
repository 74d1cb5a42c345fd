"""A finding, which is what the diagnosis says about one likely fault."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from typing import Any

from qsweep.pipeline.config.write import inline
from qsweep.shell import command_line


@dataclass(frozen=True)
class Finding:
    """One likely fault of a run, with the params that may mend it."""

    kind: str
    message: str
    """What was seen, with numbers, and its likely cause."""
    to_try: dict[str, Any] = field(default_factory=dict)
    """The params to try, by dotted key. It is empty if only a change to your code can help."""

    @property
    def options(self) -> str:
        """`to_try`, as it is typed on a command line."""
        settings = (f"{key}={inline(value)}" for key, value in self.to_try.items())
        return " ".join(command_line("-S", setting) for setting in settings)

    def set_in(self, places: Mapping[str, str]) -> "Finding":
        """The finding with some of its keys to try moved into other sections of the params.

        Args:
            places: The section of each key to move, such as `benchmark.tasks.maze`.
        """
        to_try = {
            f"{places[key]}.{key}" if key in places else key: value
            for key, value in self.to_try.items()
        }
        return replace(self, to_try=to_try)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "message": self.message, "try": self.to_try}

    def __str__(self) -> str:
        return f"{self.message} Try: {self.options}" if self.to_try else self.message


def without_repeats(findings: Iterable[Finding]) -> list[Finding]:
    """The findings to read one after another, so that none opens on what an earlier one has said.

    Several causes may explain one symptom.
    """
    said: set[str] = set()
    shortened = []
    for finding in findings:
        *opening, last = re.split(r"(?<=\.) ", finding.message)
        message = " ".join([*dropwhile(said.__contains__, opening), last])
        shortened.append(replace(finding, message=message))
        said.update(opening)
    return shortened
