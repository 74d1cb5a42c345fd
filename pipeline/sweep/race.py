"""The race as an Optuna sampler: a model of all runs says which candidate earns the next seed."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from scipy.linalg.blas import dtpsv
from scipy.special import ndtr, ndtri
from threadpoolctl import ThreadpoolController

from qsweep.pipeline.config.space import GAMMA, Choices, Range, Space
from qsweep.pipeline.sweep.points import Point

CANDIDATE = "candidate"
"""The only parameter that the race samples, which is a candidate's place in the list."""
MIN_RESULTS = 5
"""The number of results that the model needs. Until then, candidates go in their random order."""


class RaceSampler(BaseSampler):
    """Proposes each candidate up to `seeds` times, but none again that was refused."""

    def __init__(
        self, space: Space, candidates: Sequence[Point], seeds: int, max_runs: int
    ) -> None:
        self._model = Surrogate(space, candidates, max_runs)
        self._count = len(candidates)
        self._seeds = seeds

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
        done = _runs(study, TrialState.COMPLETE)
        running = _runs(study, TrialState.RUNNING)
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
    """The value of each of Optuna's complete trials, signed so that higher is better."""
    sign = 1 if study.direction == StudyDirection.MAXIMIZE else -1
    return [sign * trial.values[0] for trial in study.get_trials(False, [TrialState.COMPLETE])]


LEARNING_RATE = "agent.learning_rate"
WEIGHTS = ((2, 0.25), (8, 0.25), (24, 0.6), (8, 2), (8, 8))
"""How fast scores change along the learning rate and along other keys. The likeliest is used."""
NOISES = (0.1, 0.3, 0.8)
"""The variances that a single run's noise may have. The likeliest is used."""
OWN_VARIANCE = 0.1
"""The variance that a point shares with no neighbour, however near."""
DECIMALS = 7
"""The decimals that results keep, so that the last bits of a CPU's BLAS do not break a tie."""


def coordinates(key: str, dimension: Choices | Range, value: Any) -> list[float]:
    """A value's place in its dimension, from 0 to 1.

    A key that a point does not use is in the middle. Choices that are not all numbers get one axis
    each, scaled so that any two of them are 1 apart.
    """
    if isinstance(dimension, Choices):
        values = dimension.values
        if all(type(choice) in (int, float) for choice in values):
            if value not in values:
                return [0.5]
            return [sorted(values).index(value) / max(len(values) - 1, 1)]
        return [math.sqrt(0.5) * (value == choice) for choice in values]
    if type(value) not in (int, float):
        return [0.5]
    low, high = dimension.low, dimension.high
    clipped = min(max(value, low), high)
    if dimension.log:
        low, high, clipped = (math.log(1 - x if key == GAMMA else x) for x in (low, high, clipped))
    return [(clipped - low) / (high - low)]


class Hypothesis:
    """A kernel and a noise, with the Cholesky factor of the runs' covariance under them.

    A new run adds a row to the factor and changes no other, so it is never made anew.
    """

    def __init__(self, kernel: np.ndarray, noise: float, max_runs: int) -> None:
        self.kernel = kernel
        self.noise = noise
        self.projection = np.empty((max_runs, len(kernel)))
        """The [run, candidate] covariances, whitened by the factor."""
        self._diagonal = np.empty(max_runs)
        self._packed_rows = np.empty(max_runs * (max_runs + 1) // 2)
        """The factor's rows in turn, each as far as the diagonal."""

    def set_run(self, index: int, candidate: int) -> None:
        """Compute the row of a run, from those of the runs before it."""
        earlier = self.projection[:index]
        row = earlier[:, candidate].copy()
        diagonal = math.sqrt(self.kernel[candidate, candidate] + self.noise - row @ row)
        self.projection[index] = (self.kernel[candidate] - row @ earlier) / diagonal
        self._diagonal[index] = diagonal
        start = index * (index + 1) // 2
        self._packed_rows[start : start + index + 1] = np.append(row, diagonal)

    def whitened(self, targets: np.ndarray) -> np.ndarray:
        """The first runs' targets, whitened by the factor."""
        # BLAS packs by columns, so to it the rows are those of the factor's transpose.
        return dtpsv(len(targets), self._packed_rows, targets, trans=True)

    def negative_log_likelihood(self, targets: np.ndarray) -> float:
        """How badly it explains the first runs' targets, at the amplitude that suits them best."""
        known = len(targets)
        whitened = self.whitened(targets)
        misfit = known / 2 * math.log(whitened @ whitened + 1e-9)
        return round(misfit + np.log(self._diagonal[:known]).sum(), DECIMALS)


class Surrogate:
    """A Gaussian process over the candidates, fitted to the scores of single runs."""

    def __init__(self, space: Space, candidates: Sequence[Point], max_runs: int) -> None:
        # Squared distances are kept apart for the learning rate (0) and for all other keys (1).
        squares = np.zeros((2, len(candidates), len(candidates)))
        for key, dimension in space.items():
            places = np.array(
                [coordinates(key, dimension, candidate.get(key)) for candidate in candidates]
            )
            for axis in places.T:
                squares[int(key != LEARNING_RATE)] += (axis[:, None] - axis) ** 2
        # The constant lets the average point differ from the average run, as it does in a race.
        nugget = OWN_VARIANCE * np.eye(len(candidates)) + 1
        kernels = [
            np.exp(-rate_weight * squares[0] - other_weight * squares[1]) + nugget
            for rate_weight, other_weight in WEIGHTS
        ]
        self._hypotheses = [
            Hypothesis(kernel, noise, max_runs) for kernel, noise in product(kernels, NOISES)
        ]
        self._runs: list[int] = []
        """The candidates of the runs that the hypotheses have rows for."""
        self._libraries = ThreadpoolController()

    def fit(self, runs: Sequence[int], scores: Sequence[float]) -> None:
        """Choose the likeliest kernel and noise, and compute each candidate's mean and variance.

        Args:
            runs: The candidate of each score. Candidates of runs under way may follow.
            scores: The score of each finished run, where higher is better.
        """
        # BLAS's idle threads would spin on the cores that the workers need.
        with self._libraries.limit(limits=1):
            self._set_runs(runs)
            self._fit(_rank_normalise(np.array(scores)))

    def _set_runs(self, runs: Sequence[int]) -> None:
        """Give each hypothesis these runs. The rows before the first that differs are kept."""
        pairs = list(zip(self._runs, runs, strict=False))
        kept = next((index for index, (old, new) in enumerate(pairs) if old != new), len(pairs))
        for hypothesis in self._hypotheses:
            for index in range(kept, len(runs)):
                hypothesis.set_run(index, runs[index])
        self._runs = list(runs)

    def _fit(self, targets: np.ndarray) -> None:
        known = len(targets)
        runs = self._runs
        chosen = min(self._hypotheses, key=lambda each: each.negative_log_likelihood(targets))
        self._noise = chosen.noise
        projection = chosen.projection[: len(runs)]
        whitened = chosen.whitened(targets)
        self.means = (whitened @ projection[:known]).round(DECIMALS)
        # A run under way has no score yet, but it will leave less to learn about its neighbours.
        self._variances = np.maximum(chosen.kernel[0, 0] - (projection * projection).sum(0), 1e-9)
        self._amplitude = math.sqrt(whitened @ whitened / known + 1e-9)
        self._best = self.means[runs].max()

    def expected_improvement(self) -> np.ndarray:
        """Augmented expected improvement (Huang et al. 2006), which tires of well-known points."""
        spread = self._amplitude * np.sqrt(self._variances)
        lead = (self.means - self._best) / spread
        improvement = spread * (lead * ndtr(lead) + np.exp(-lead * lead / 2) / math.sqrt(math.tau))
        noise_discount = 1 - np.sqrt(self._noise / (self._noise + self._variances))
        return (improvement * noise_discount).round(DECIMALS)


def _rank_normalise(scores: np.ndarray) -> np.ndarray:
    """The mean of each score's normal quantile by rank and its standard score.

    Ranks tame a collapsed run, and scores show a rare success.
    """
    ordered = np.sort(scores)
    # Tied scores share the mean of their ranks.
    doubled_ranks = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right") + 1
    normal = ndtri(doubled_ranks / (2 * len(scores) + 2))
    spread = scores.std() if np.ptp(scores) else math.inf
    return (normal + (scores - scores.mean()) / spread) / 2
