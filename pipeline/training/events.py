"""The events that training reports."""

from collections.abc import Callable
from dataclasses import dataclass

from qsweep.pipeline.outputs.run_record import Row


@dataclass(frozen=True)
class Logged:
    """A new row of the learning curves."""

    seed: int
    row: Row
    evaluated: bool
    """Whether the row holds an evaluation of the trainer's present weights."""


@dataclass(slots=True)
class Stepped:
    """The event that every environment has taken a step, or that offline updates were made.

    Offline updates have a `step` of 0 or less. The trainer's state may be saved now.
    """

    seed: int
    step: int
    progress: float


def describe_step(step: int) -> str:
    """A step as messages name it. A negative one counts the offline updates that are left."""
    return f"step {step:,}" if step >= 0 else f"{-step:,} offline updates before step 0"


Event = Logged | Stepped
Callback = Callable[[Event], object]
