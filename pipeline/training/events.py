"""The events that training yields."""

from collections.abc import Callable
from dataclasses import dataclass

from qsweep.pipeline.artifacts import Row


@dataclass(frozen=True)
class Logged:
    """A new row of the learning curves."""

    seed: int
    row: Row
    evaluated: bool
    """The row holds an evaluation of the trainer's present weights."""


@dataclass(slots=True)
class Stepped:
    """Every environment has taken a step. The trainer's state may be saved now."""

    seed: int
    step: int
    progress: float


Event = Logged | Stepped
Callback = Callable[[Event], object]
