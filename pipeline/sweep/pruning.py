"""The pruning thresholds, which depend on earlier generations alone."""

import statistics
from collections.abc import Sequence

from qsweep.pipeline.runs.pruning import Curve, Thresholds
from qsweep.pipeline.sweep.trials import Trial

FEWEST_COMPLETE_TRIALS = 4


def thresholds_from(earlier: Sequence[Trial]) -> Thresholds:
    """The median complete trial's metric. There are none while there is too little to go by."""
    curves = [trial.curve for trial in earlier if trial.state == "COMPLETE"]
    curves = [curve for curve in curves if len(curve) > 1]
    if len(curves) < FEWEST_COMPLETE_TRIALS:
        return []
    return [statistics.median(_at(curve, percent) for curve in curves) for percent in range(100)]


def _at(curve: Curve, percent: int) -> float:
    return min(curve, key=lambda point: abs(100 * point[0] - percent * curve[-1][0]))[1]
