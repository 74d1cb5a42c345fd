"""Putting the scores of several `sweep.tasks` on one scale."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qsweep.pipeline.analysis.statistics import Scale, from_random_to_best
from qsweep.pipeline.sweep.trials import SeedResult, Trial

PERCENTS = range(10, 101, 10)
"""The percents of each task's budget at which the curves of several tasks are averaged."""


@dataclass(frozen=True)
class TaskScales:
    """A scale for each of `sweep.tasks`, which puts their scores on one footing."""

    by_task: Mapping[str, Scale]

    @classmethod
    def of(cls, random: Mapping[str, float], trials: Sequence[Trial], sign: int) -> "TaskScales":
        """Each task's scale, from its random policy to the best run among these trials."""
        by_task = {}
        for task, zero in random.items():
            seeds = (seed for trial in trials for seed in trial.seeds if seed.tasks)
            scores = [seed.tasks[task].score or 0 for seed in seeds]
            by_task[task] = from_random_to_best(zero, scores, sign)
        return cls(by_task)

    def __call__(self, trial: Trial) -> Trial:
        """The trial with each seed's score and curve as the mean of its tasks' normalised ones."""
        if not self.by_task:
            return trial
        return replace(
            trial, seeds=[self._mean(seed) if seed.tasks else seed for seed in trial.seeds]
        )

    def _mean(self, seed: SeedResult) -> SeedResult:
        """A seed's result with the mean over its tasks filled in.

        Tasks have budgets of their own, so the curve's steps are percents of the budget.
        """
        scores = []
        curves = []
        for task, result in seed.tasks.items():
            scores.append(self.by_task[task](result.score or 0))
            if result.curve and result.status == "finished":
                steps, values = np.array(result.curve).T
                values = np.interp(PERCENTS, 100 * steps / steps[-1], values)
                curves.append(list(map(self.by_task[task], values.tolist())))
            else:
                curves.append([scores[-1]] * len(PERCENTS))
        means = [statistics.fmean(column) for column in zip(*curves, strict=True)]
        curve = list(zip(PERCENTS, means, strict=True))
        has_curves = any(result.curve for result in seed.tasks.values())
        return replace(seed, score=statistics.fmean(scores), curve=curve if has_curves else [])
