"""A finding, which is what the diagnosis says about one likely fault."""

import shlex
from dataclasses import dataclass, field
from typing import Any

from qsweep.pipeline.config.write import inline


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    """What was seen, with numbers, and its likely cause."""
    to_try: dict[str, Any] = field(default_factory=dict)
    """By dotted key, the params to try. It is empty if only a change to your code can help."""

    @property
    def options(self) -> str:
        """`to_try`, as it is typed on a command line."""
        settings = (f"{key}={inline(value)}" for key, value in self.to_try.items())
        return " ".join(f"-S {shlex.quote(setting)}" for setting in settings)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "message": self.message, "try": self.to_try}

    def __str__(self) -> str:
        return f"{self.message} Try: {self.options}" if self.to_try else self.message
