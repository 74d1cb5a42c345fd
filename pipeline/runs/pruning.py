"""When the runs of a sweep's trial are hopeless, judged by their own curves and by thresholds."""

import math
from collections.abc import Sequence

from qsweep.models.schedules import Clock, epsilon_remaining
from qsweep.pipeline.artifacts import Row
from qsweep.pipeline.config.schema import Config

SAFE_SHARE_OF_BUDGET = 0.5

Curve = list[tuple[int, float]]
"""The sweep's metric at each periodic evaluation, by step."""
Thresholds = Sequence[float]
"""The metric to reach, from each hundredth of the budget on. An empty list prunes nothing."""


def metric_curve(config: Config, rows: Sequence[Row]) -> Curve:
    column = f"eval_{config.tuned_figure}"
    return [(int(row["step"]), row[column]) for row in rows if column in row]


def hopeless_at(
    config: Config, thresholds: Thresholds, curves: Sequence[Curve], known_until: float = math.inf
) -> int | None:
    """The first step at which none of the curves has ever reached the threshold there.

    A slow decay of epsilon is a late start, so a trial is safe until its decay has ended.
    """
    budget, epsilon, sign = config.train.total_steps, config.agent.epsilon, config.sweep.sign
    if not (thresholds and budget) or config.train.total_episodes:
        return None
    points = [point for curve in curves for point in curve]
    for step in sorted({step for step, _ in points if step <= known_until}):
        to_decay = epsilon_remaining(
            epsilon, Clock(step, step / budget, budget), config.env.num_envs
        )
        is_exploring = to_decay > 0 and epsilon.schedule != "constant"
        if SAFE_SHARE_OF_BUDGET * budget <= step < budget and not is_exploring:
            best = max(sign * value for when, value in points if when <= step)
            if best < sign * thresholds[100 * step // budget]:
                return step
    return None
