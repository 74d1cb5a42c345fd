"""`sweep.constraints`: limits on metrics, which the search steers by and the test judges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from qsweep.pipeline.analysis.statistics import MIN_SEEDS_FOR_A_VERDICT, Estimate, estimate
from qsweep.pipeline.config.search_schema import SweepConfig
from qsweep.pipeline.sweep.trials import SeedResult, Trial, metric_on


@dataclass(frozen=True)
class Constraint:
    """One limit on one metric."""

    metric: str
    limit: float
    sign: int
    """1 if the metric must be at least the limit, and -1 if it must be at most that."""

    def slack(self, value: float) -> float:
        """How far a value lies inside the limit, which is negative if it lies outside."""
        return self.sign * (value - self.limit)

    def slacks(self, seeds: Sequence[SeedResult]) -> list[float]:
        """The slack of each of these runs."""
        return [self.slack(seed.metrics[self.metric]) for seed in seeds]

    def excess(self, trial: Trial) -> float:
        """How far a trial's IQM lies outside the limit, in Optuna's sense: up to 0 is feasible."""
        return -self.slack(trial.metrics[self.metric])

    def judge(self, trial: Trial) -> "Judgement":
        """Judge a trial by its IQM and that one's interval."""
        return Judgement(self, estimate([seed.metrics[self.metric] for seed in trial.seeds]))

    def __str__(self) -> str:
        return f"{self.metric} {'at least' if self.sign > 0 else 'at most'} {self.limit:g}"


@dataclass(frozen=True)
class Judgement:
    """How a trial's seeds stand to a constraint."""

    constraint: Constraint
    iqm: Estimate

    @property
    def _slacks(self) -> list[float]:
        """The slack at each end of the interval, or nothing if there are too few seeds for one."""
        iqm = self.iqm
        ends = [iqm.value] if iqm.tied >= MIN_SEEDS_FOR_A_VERDICT else [iqm.low, iqm.high]
        return [self.constraint.slack(end) for end in ends if end is not None]

    @property
    def word(self) -> Literal["met", "broken", "cannot tell"]:
        """`broken` if the IQM is outside the limit, and `met` if its whole interval is inside."""
        if self.constraint.slack(self.iqm.value) < 0:
            return "broken"
        return "met" if min(self._slacks, default=-1) >= 0 else "cannot tell"

    @property
    def is_clearly_broken(self) -> bool:
        """Whether the whole interval lies outside the limit."""
        return max(self._slacks, default=0) < 0

    def __str__(self) -> str:
        return f"{self.constraint}: {self.word}, with {self.iqm}"


def constraints_of(search: SweepConfig) -> list[Constraint]:
    """Each limit that the sweep sets. With `sweep.tasks`, it holds on every one of them."""
    constraints = []
    for metric, limits in search.constraints.items():
        for task in search.tasks or [""]:
            for limit, sign in ((limits.min, 1), (limits.max, -1)):
                if limit is not None:
                    constraints.append(Constraint(metric_on(metric, task), limit, sign))
    return constraints


def constraint_values(search: SweepConfig, trial: Trial) -> dict[str, float]:
    """Each constraint's value in Optuna's sense, where a trial is feasible at 0 or less."""
    if trial.value is None:
        return {}
    return {str(constraint): constraint.excess(trial) for constraint in constraints_of(search)}


def total_excess(constraints: Sequence[Constraint], trial: Trial) -> float:
    """How far a trial breaks the constraints, in shares of their limits. It is 0 if it does not."""
    if trial.value is None:
        return 0.0
    return sum(max(each.excess(trial), 0) / (abs(each.limit) or 1) for each in constraints)
