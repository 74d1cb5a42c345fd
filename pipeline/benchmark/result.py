"""The result of a benchmark."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qsweep.pipeline.analysis.comparison import Comparison, aligned
from qsweep.pipeline.analysis.statistics import Estimate

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class BenchmarkResult:
    """What `benchmark` found."""

    scores: list[dict[str, Any]]
    """Each run's agent, task, seed and score, as in scores.csv."""
    table: dict[str, dict[str, Estimate | None]]
    """By task and then by agent, the IQM over seeds. It is None if every seed failed."""
    comparison: Comparison | None
    """Of the normalised scores. It is None if failures have left no task to every agent."""
    verdicts: list[str]
    cautions: list[str]
    failures: list[dict[str, Any]]
    """Each failed run's agent, task, seed and error."""
    report: Path

    def to_pandas(self) -> "pandas.DataFrame":
        """The final scores, with a row for each run."""
        import pandas

        return pandas.DataFrame(self.scores)

    def __str__(self) -> str:
        rows = [["Task", *next(iter(self.table.values()))]]
        for task, by_agent in self.table.items():
            rows.append([task, *(str(found or "failed") for found in by_agent.values())])
        return "\n\n".join(
            [
                f"Final return, as the IQM over seeds [95% interval]\n\n{aligned(rows)}",
                *self.verdicts,
                *(f"Warning: {caution}" for caution in self.cautions),
                f"See {self.report}.",
            ]
        )
