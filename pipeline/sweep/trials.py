"""What a trial came to, how trials rank, and the file that holds them."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from qsweep.errors import UserError
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.files import write_text
from qsweep.pipeline.runs.pruning import Curve

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SeedResult:
    seed: int
    status: Literal["finished", "diverged", "pruned"]
    score: float | None
    """The final metric: the random policy's if it diverged, and None if it was pruned."""
    curve: Curve


@dataclass(frozen=True)
class Trial:
    number: int
    point: dict[str, Any]
    seeds: list[SeedResult] = field(default_factory=list)
    refusal: str = ""
    """Why it was not trained, if it was not."""

    @property
    def state(self) -> str:
        """As Optuna names it."""
        statuses = {seed.status for seed in self.seeds}
        return (
            "PRUNED" if "pruned" in statuses else "COMPLETE" if "finished" in statuses else "FAIL"
        )

    @property
    def scores(self) -> list[float]:
        return [seed.score for seed in self.seeds if seed.score is not None]

    @property
    def value(self) -> float | None:
        return iqm(self.scores) if self.state == "COMPLETE" else None

    @property
    def curve(self) -> Curve:
        """The IQM over the seeds that were evaluated at each step."""
        curves = [dict(seed.curve) for seed in self.seeds]
        steps = sorted({step for curve in curves for step in curve})
        return [(step, iqm([curve[step] for curve in curves if step in curve])) for step in steps]

    @property
    def note(self) -> str:
        if self.state == "PRUNED":
            return f"stopped at step {self.curve[-1][0]:,}"
        lost = sum(seed.status == "diverged" for seed in self.seeds)
        return f"{lost} of {len(self.seeds)} seeds diverged" if lost else self.refusal


def ranked(trials: Sequence[Trial], sign: int) -> list[Trial]:
    """Best first. Of two with one value, that with the better curve on average learned sooner."""

    def standing(trial: Trial) -> tuple[int, float, float, int]:
        along_the_way = statistics.fmean([value for _, value in trial.curve] or [0])
        state = ("COMPLETE", "PRUNED", "FAIL").index(trial.state)
        return state, -sign * (trial.value or 0), -sign * along_the_way, trial.number

    return sorted(trials, key=standing)


@dataclass(frozen=True)
class Records:
    params: dict[str, Any]
    """The starting params, whole."""
    trials: list[Trial]


def write_record(path: Path, value: Any) -> None:
    content = TypeAdapter(Any).dump_python(value, mode="json")
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, "content": content}) + "\n")


def read_record(path: Path, kind: Any) -> Any:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return TypeAdapter(kind).validate_python(stored["content"])
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is damaged. Delete it and run `qsweep sweep` again.") from None
    raise UserError(
        f"{path} has sweep format version {stored['format_version']}, and this qsweep reads up to "
        f"{FORMAT_VERSION}. Upgrade qsweep."
    )
