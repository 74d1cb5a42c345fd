"""What became of one cell's runs."""

from dataclasses import dataclass, field
from functools import cached_property

from qsweep.pipeline.analysis.curves import Band, band, returns
from qsweep.pipeline.analysis.statistics import Estimate, estimate
from qsweep.pipeline.artifacts import Row
from qsweep.pipeline.benchmark.cells import Cell
from qsweep.pipeline.runs.job import RunResult
from qsweep.pipeline.sweep.points import Point


@dataclass
class Outcome:
    cell: Cell
    random_return: float
    tuned: Point = field(default_factory=dict)
    scores: dict[int, float] = field(default_factory=dict)
    """By seed. One that diverged has the random policy's score, and one that failed has none."""
    diverged: list[int] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    """Every seed's learning curves."""
    not_portable: list[str] = field(default_factory=list)

    def add(self, seed: int, result: RunResult) -> None:
        assert result.scores
        self.scores[seed], self.not_portable = result.scores["return"], result.not_portable
        self.diverged += [seed] * (result.status == "diverged")
        self.rows += result.curve

    @cached_property
    def iqm(self) -> Estimate | None:
        return estimate(list(self.scores.values())) if self.scores else None

    def curve(self, column: str) -> Band:
        return band(returns(self.rows, column, self.diverged, self.random_return), "return")
