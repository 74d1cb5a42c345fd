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
from scipy.linalg import cholesky, solve_triangular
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

    def __init__(self, space: Space, candidates: Sequence[Point], seeds: int) -> None:
        self._model = Surrogate(space, candidates)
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


class Surrogate:
    """A Gaussian process over the candidates, fitted to the scores of single runs."""

    def __init__(self, space: Space, candidates: Sequence[Point]) -> None:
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
        self._kernels = [
            np.exp(-rate_weight * squares[0] - other_weight * squares[1]) + nugget
            for rate_weight, other_weight in WEIGHTS
        ]
        self._libraries = ThreadpoolController()

    def fit(self, runs: Sequence[int], scores: Sequence[float]) -> None:
        """Choose the likeliest kernel and noise, and compute each candidate's mean and variance.

        Args:
            runs: The candidate of each score. Candidates of runs under way may follow.
            scores: The score of each finished run, where higher is better.
        """
        # BLAS's idle threads would spin on the cores that the workers need.
        with self._libraries.limit(limits=1):
            self._fit(np.array(runs), scores)

    def _fit(self, runs: np.ndarray, scores: Sequence[float]) -> None:
        known = len(scores)
        targets = _rank_normalise(np.array(scores))
        grams = [kernel[np.ix_(runs, runs)] for kernel in self._kernels]

        def negative_log_likelihood(choice: tuple[int, float]) -> float:
            index, noise = choice
            lower = _factor(grams[index][:known, :known], noise)
            whitened = solve_triangular(lower, targets, lower=True, check_finite=False)
            misfit = known / 2 * math.log(whitened @ whitened + 1e-9)
            return round(misfit + np.log(lower.diagonal()).sum(), DECIMALS)

        chosen, self._noise = min(product(range(len(WEIGHTS)), NOISES), key=negative_log_likelihood)
        kernel = self._kernels[chosen]
        lower = _factor(grams[chosen], self._noise)
        projection = solve_triangular(lower, kernel[runs], lower=True, check_finite=False)
        whitened = solve_triangular(lower[:known, :known], targets, lower=True, check_finite=False)
        self.means = (whitened @ projection[:known]).round(DECIMALS)
        # A run under way has no score yet, but it will leave less to learn about its neighbours.
        self._variances = np.maximum(kernel[0, 0] - (projection * projection).sum(0), 1e-9)
        self._amplitude = math.sqrt(whitened @ whitened / known + 1e-9)
        self._best = self.means[runs].max()

    def expected_improvement(self) -> np.ndarray:
        """Augmented expected improvement (Huang et al. 2006), which tires of well-known points."""
        spread = self._amplitude * np.sqrt(self._variances)
        lead = (self.means - self._best) / spread
        improvement = spread * (lead * ndtr(lead) + np.exp(-lead * lead / 2) / math.sqrt(math.tau))
        noise_discount = 1 - np.sqrt(self._noise / (self._noise + self._variances))
        return (improvement * noise_discount).round(DECIMALS)


def _factor(gram: np.ndarray, noise: float) -> np.ndarray:
    """The lower Cholesky factor of a Gram matrix with noise on its diagonal."""
    return cholesky(gram + noise * np.eye(len(gram)), lower=True, check_finite=False)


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
