"""One score for a seed that was trained on several tasks."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from qsweep.pipeline.analysis.normalisation import from_random_to_best
from qsweep.pipeline.sweep.trials import SeedResult, Trial

PERCENTS = range(10, 101, 10)


class TaskScales:
    """Each task's scale, from its random policy to the best run among these trials."""

    def __init__(self, random: Mapping[str, float], trials: Sequence[Trial], sign: int) -> None:
        seeds = [seed for trial in trials for seed in trial.seeds if seed.tasks]
        self._scales = {
            task: from_random_to_best(score, [seed.tasks[task].score or 0 for seed in seeds], sign)
            for task, score in random.items()
        }

    def __call__(self, trial: Trial) -> Trial:
        return replace(trial, seeds=[self._mean(one) if one.tasks else one for one in trial.seeds])

    def _mean(self, seed: SeedResult) -> SeedResult:
        """Tasks have budgets of their own, so the curve's steps are percents of the budget."""
        scores, curves = [], []
        for task, own in seed.tasks.items():
            scores.append(self._scales[task](own.score or 0))
            if own.curve and own.status == "finished":
                steps, values = np.array(own.curve).T
                values = np.interp(PERCENTS, 100 * steps / steps[-1], values)
                curves.append(list(map(self._scales[task], values.tolist())))
            else:
                curves.append([scores[-1]] * len(PERCENTS))
        curve = list(zip(PERCENTS, map(statistics.fmean, zip(*curves, strict=True)), strict=True))
        has_curves = any(own.curve for own in seed.tasks.values())
        return replace(seed, score=statistics.fmean(scores), curve=curve if has_curves else [])
