"""The result of a sweep."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qsweep.pipeline.analysis.statistics import Estimate, Verdict
from qsweep.pipeline.config.schema import Config


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` found."""

    winner: int
    """The number of the best trial. Trial 0 is the starting params."""
    config: Config
    """The winner's params, ready for `train`."""
    score: Estimate
    """The winner's IQM on the test seeds, with its 95% interval."""
    start_score: Estimate
    """The same for the starting params."""
    verdict: Verdict
    """Its `word` is better, worse or cannot tell."""
    trials: list[dict[str, Any]]
    """Each trial's number, state, value, swept keys, count of seeds and rank."""
    report: Path
