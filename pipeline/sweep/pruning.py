"""Pruning: stopping a trial whose runs all stay below what the median earlier trial reached."""

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from qsweep.models.schedules import Clock, epsilon_remaining
from qsweep.models.section import Component
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.outputs.run_record import Row
from qsweep.pipeline.sweep.trials import Curve, Trial, curve_of

MIN_COMPLETE_TRIALS = 4
SAFE_SHARE_OF_BUDGET = 0.5


@dataclass(frozen=True)
class Pruner:
    """Judges one trial's curves. It is plain data, so that a worker can pause a run by it."""

    metric: str
    sign: int
    thresholds: list[float]
    """The metric to reach, from each hundredth of the budget on."""
    first_step: int
    """The first step at which a trial may be pruned."""
    budget: int
    """The run's `train.total_steps`."""

    def __call__(self, rows: Sequence[Row]) -> bool:
        """Whether a run with these learning curves looks hopeless by itself."""
        return self.hopeless_at([curve_of(self.metric, rows)]) is not None

    def hopeless_at(self, curves: Sequence[Curve], known_until: float = math.inf) -> int | None:
        """The first step at which none of the curves has ever reached the threshold there.

        Args:
            known_until: The last step to judge, since a paused run's curve ends early.
        """
        points = [point for curve in curves for point in curve]
        steps = {step for step, _ in points if self.first_step <= step <= known_until}
        for step in sorted(steps):
            best = max(self.sign * value for when, value in points if when <= step)
            if step < self.budget and best < self.sign * self.thresholds[100 * step // self.budget]:
                return step
        return None

    def for_workers(self) -> Component:
        """This pruner as a component, from which a worker builds it again."""
        return Component(id=f"{__name__}:Pruner", kwargs=asdict(self))


class MedianCurve:
    """The median of the complete trials' curves, at each hundredth of their steps."""

    def __init__(self) -> None:
        self.trials = 0
        """How many trials it is the median of."""
        self._sorted_values: list[list[float]] = [[] for _ in range(100)]

    def add(self, trial: Trial) -> None:
        """Count a trial that has ended, if it is complete and has a curve."""
        if trial.state == "COMPLETE" and len(trial.curve) > 1:
            self.trials += 1
            for percent, values in enumerate(self._sorted_values):
                insort(values, _at(trial.curve, percent))

    def values(self) -> list[float]:
        """The median at each hundredth."""
        lower = (self.trials - 1) // 2
        upper = self.trials // 2
        return [(values[lower] + values[upper]) / 2 for values in self._sorted_values]


def pruner_for(config: Config, earlier: MedianCurve) -> Pruner | None:
    """The pruner of a trial with these params, or None while there is too little to go by."""
    budget = config.train.total_steps
    epsilon = config.agent.epsilon
    if not budget or config.train.total_episodes or earlier.trials < MIN_COMPLETE_TRIALS:
        return None

    def has_had_its_chance(step: int) -> bool:
        """Whether a trial may be pruned at this step.

        A slow decay of epsilon is a late start, so a trial is safe until its decay has ended.
        """
        left = epsilon_remaining(epsilon, Clock(step, step / budget, budget), config.env.num_envs)
        decay_has_ended = not left or epsilon.schedule == "constant"
        return step >= SAFE_SHARE_OF_BUDGET * budget and decay_has_ended

    first_step = bisect_left(range(budget), True, key=has_had_its_chance)
    return Pruner(
        metric=config.tuned_metric,
        sign=config.sweep.sign,
        thresholds=earlier.values(),
        first_step=first_step,
        budget=budget,
    )


def _at(curve: Curve, percent: int) -> float:
    """The value at the evaluation that is nearest to this percent of the curve's last step."""
    last_step = curve[-1][0]
    _, value = min(curve, key=lambda point: abs(100 * point[0] - percent * last_step))
    return value
