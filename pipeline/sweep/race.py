"""The race as an Optuna sampler: a model of all runs says which candidate earns the next seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from qsweep.pipeline.config.space import Space
from qsweep.pipeline.sweep.points import Point
from qsweep.pipeline.sweep.surrogate import Surrogate

CANDIDATE = "candidate"
"""The one parameter that it samples, which is a candidate's place in the list."""
MIN_RESULTS = 5
"""Until the model has this many, candidates are taken in their order, which is random."""


class RaceSampler(BaseSampler):
    """Proposes each candidate up to `seeds` times, but none again that was refused."""

    def __init__(self, space: Space, candidates: Sequence[Point], seeds: int) -> None:
        self._model, self._count, self._seeds = Surrogate(space, candidates), len(candidates), seeds

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, Any]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Any
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> int:
        done, running = _runs(study, TrialState.COMPLETE), _runs(study, TrialState.RUNNING)
        seeds_left = self._seeds - np.bincount(done + running, minlength=self._count)
        seeds_left[_runs(study, TrialState.PRUNED)] = 0
        priority = seeds_left
        if len(done) >= MIN_RESULTS:
            self._model.fit(done + running, _scores(study))
            priority = self._model.expected_improvement()
        return int(np.where(seeds_left > 0, priority, -np.inf).argmax())

    def means(self, study: Study) -> np.ndarray:
        """The model's estimate of each candidate. Higher is better, and 0 is average."""
        self._model.fit(_runs(study, TrialState.COMPLETE), _scores(study))
        return self._model.means


def _runs(study: Study, state: TrialState) -> list[int]:
    """The candidate of each of Optuna's trials in this state."""
    return [trial.params[CANDIDATE] for trial in study.get_trials(False, [state]) if trial.params]


def _scores(study: Study) -> list[float]:
    sign = 1 if study.direction == StudyDirection.MAXIMIZE else -1
    return [sign * trial.values[0] for trial in study.get_trials(False, [TrialState.COMPLETE])]
