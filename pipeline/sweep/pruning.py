"""When a trial is hopeless. It depends on earlier generations and the trial's own curves alone."""

import statistics
from collections.abc import Sequence

from qsweep.models.schedules import epsilon_remaining
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.trials import Curve, Trial

FEWEST_COMPLETE_TRIALS = 4
SAFE_SHARE_OF_BUDGET = 0.5

Bar = list[float]
"""The median complete trial's metric, from each hundredth of its budget on."""


def bar_from(earlier: Sequence[Trial]) -> Bar:
    """Empty, which prunes nothing, while there is too little to go by."""
    curves = [trial.curve for trial in earlier if trial.state == "COMPLETE"]
    curves = [curve for curve in curves if len(curve) > 1]
    if len(curves) < FEWEST_COMPLETE_TRIALS:
        return []
    return [statistics.median(_at(curve, percent) for curve in curves) for percent in range(100)]


def _at(curve: Curve, percent: int) -> float:
    return min(curve, key=lambda point: abs(100 * point[0] - percent * curve[-1][0]))[1]


def hopeless_at(
    config: Config, bar: Bar, curves: Sequence[Curve], known_until: float
) -> int | None:
    """The first step at which no seed has ever reached what the median trial scored there.

    A slow decay of epsilon is a late start, so a trial is safe until its decay has ended.
    """
    budget, epsilon, sign = config.train.total_steps, config.agent.epsilon, config.sweep.sign
    if not (bar and budget) or config.train.total_episodes:
        return None
    points = [point for curve in curves for point in curve]
    for step in sorted({step for step, _ in points if step <= known_until}):
        to_decay = epsilon_remaining(epsilon, step, step / budget, budget, config.env.num_envs)
        is_exploring = to_decay > 0 and epsilon.schedule != "constant"
        if SAFE_SHARE_OF_BUDGET * budget <= step < budget and not is_exploring:
            best = max(sign * value for when, value in points if when <= step)
            if best < sign * bar[100 * step // budget]:
                return step
    return None
