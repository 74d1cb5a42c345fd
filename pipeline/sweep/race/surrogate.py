"""A Gaussian process over the space, which predicts a point's score from single, noisy runs."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from qsweep.pipeline.config.space import GAMMA, Space
from qsweep.pipeline.sweep.axes import coordinates
from qsweep.pipeline.sweep.points import HISTORY, LEARNING_RATE, STEPS, Point

WEIGHTS = {
    LEARNING_RATE: 8.0,
    GAMMA: 2.0,
    STEPS: 1.5,
    HISTORY: 1.5,
    "agent.epsilon.schedule": 0.05,
    "agent.epsilon.start": 0.15,
    "agent.epsilon.end": 0.2,
    "agent.epsilon.fraction": 0.2,
}
"""How fast scores are expected to change along each key, before any run is seen."""
USUAL_WEIGHT = 0.5
ROUGHNESS = ((0.3, 1), (1, 0.4), (1, 1), (3, 2), (1, 5), (1, 20))
"""Factors on the learning rate's weight and on all other weights. The likeliest pair is used."""
NOISES = (0.02, 0.1, 0.3, 0.8)
"""The variances that a single run's noise may have. The likeliest is used."""
SEED_VARIANCES = (0.0, 0.3)
"""The variances that all runs on one seed may share, since they are scored on the same episodes."""
OWN_VARIANCE = 0.05
"""The variance that a point shares with no neighbour, however near."""
TREND_VARIANCE = 8.0
"""The variance of a straight trend along the steps, which carries a gain on to longer runs."""
DECIMALS = 7
"""The decimals that results keep, so that the last bits of a CPU's BLAS do not break a tie."""


class Prediction(NamedTuple):
    """What the model expects of some points."""

    means: np.ndarray
    spreads: np.ndarray
    """The standard deviation of each mean."""

    def chance_above(self, level: float) -> np.ndarray:
        """The probability that each point's true mean lies above a level."""
        return ndtr((self.means - level) / self.spreads)


class Embedding:
    """Places points in a space where distance stands for how much their scores may differ."""

    def __init__(self, space: Space) -> None:
        self._space = space
        keys = [key for key in space for _ in coordinates(key, space[key], None)]
        self._scales = np.sqrt([WEIGHTS.get(key, USUAL_WEIGHT) for key in keys])
        self._is_rate = np.array([key == LEARNING_RATE for key in keys])
        self._is_steps = np.array([key == STEPS for key in keys])
        self._known: dict[tuple[str, str], list[float]] = {}

    def __call__(self, points: Sequence[Point]) -> np.ndarray:
        """The [point, axis] places."""
        rows = [[x for key in self._space for x in self._place(key, point)] for point in points]
        return np.reshape(rows, (len(points), len(self._scales)))

    def _place(self, key: str, point: Point) -> list[float]:
        value = point.get(key)
        name = key, repr(value)
        if name not in self._known:
            self._known[name] = coordinates(key, self._space[key], value)
        return self._known[name]

    def kernel(self, left: np.ndarray, right: np.ndarray, roughness: Sequence[float]) -> np.ndarray:
        """The prior covariance of the true scores at these places."""
        scales = self._scales * np.sqrt(np.where(self._is_rate, *roughness))
        squares = cdist(left * scales, right * scales, "sqeuclidean")
        trend = TREND_VARIANCE * self._steps(left)[:, None] * self._steps(right)
        smooth = 1 / (1 + squares)
        # The constant lets the average point differ from the average run, as it does in a race.
        return smooth + OWN_VARIANCE * (squares == 0) + trend + 1

    def variances(self, places: np.ndarray) -> np.ndarray:
        """The diagonal of the kernel."""
        return 2 + OWN_VARIANCE + TREND_VARIANCE * self._steps(places) ** 2

    def _steps(self, places: np.ndarray) -> np.ndarray:
        return (places[:, self._is_steps] - 0.5).sum(1)


class Surrogate:
    """A Gaussian process with the likeliest of a few kernels and noises.

    Args:
        points: The point of each run.
        seeds: The seed of each run.
        targets: The score of each run, on about the scale of a standard normal.
    """

    def __init__(
        self,
        embedding: Embedding,
        points: Sequence[Point],
        seeds: Sequence[int],
        targets: np.ndarray,
    ) -> None:
        self._embedding = embedding
        self._places = embedding(points)
        count = len(targets)
        same_seed = np.equal.outer(seeds, seeds)
        least_misfit = math.inf
        for roughness in ROUGHNESS:
            kernel = embedding.kernel(self._places, self._places, roughness)
            for noise, seed_variance in product(NOISES, SEED_VARIANCES):
                covariance = kernel + noise * np.eye(count) + seed_variance * same_seed
                factor = cholesky(covariance, lower=True, check_finite=False)
                whitened = solve_triangular(factor, targets, lower=True, check_finite=False)
                # One more run of size 1 keeps the amplitude above 0 where all runs tie.
                variance = (whitened @ whitened + 1) / (count + 1)
                misfit = (count + 1) / 2 * math.log(variance) + np.log(factor.diagonal()).sum()
                if round(misfit, DECIMALS) < least_misfit:
                    least_misfit = round(misfit, DECIMALS)
                    self._roughness = roughness
                    self._noise = noise
                    self._factor = factor
                    self._whitened = whitened
                    self._amplitude = math.sqrt(variance)

    def predict(self, points: Sequence[Point], under_way: Sequence[Point] = ()) -> Prediction:
        """Predict the points' true scores.

        Args:
            under_way: The point of each run that has no score yet, but will leave less to learn.
        """
        places = self._embedding([*under_way, *points])
        kernel = self._embedding.kernel(self._places, places, self._roughness)
        projected = solve_triangular(self._factor, kernel, lower=True, check_finite=False)
        means = self._whitened @ projected
        variances = self._embedding.variances(places) - (projected**2).sum(0)
        if count := len(under_way):
            shared = self._embedding.kernel(places[:count], places, self._roughness)
            shared -= projected[:, :count].T @ projected
            factor = cholesky(shared[:, :count] + self._noise * np.eye(count), lower=True)
            variances -= (solve_triangular(factor, shared, lower=True) ** 2).sum(0)
        spreads = self._amplitude * np.sqrt(np.maximum(variances, 1e-9))
        return Prediction(means[count:].round(DECIMALS), spreads[count:])

    def expected_improvement(self, prediction: Prediction, best: float) -> np.ndarray:
        """Augmented expected improvement (Huang et al. 2006), which tires of well-known points."""
        means, spreads = prediction
        lead = (means - best) / spreads
        density = np.exp(-lead * lead / 2) / math.sqrt(math.tau)
        noise = self._noise * self._amplitude**2
        discount = 1 - np.sqrt(noise / (noise + spreads**2))
        return spreads * (lead * ndtr(lead) + density) * discount


def normalised(scores: Sequence[float]) -> np.ndarray:
    """The mean of each score's normal quantile by rank and its standard score.

    Ranks tame a collapsed run, and scores show a rare success.
    """
    values = np.array(scores)
    ordered = np.sort(values)
    # Tied scores share the mean of their ranks.
    doubled_ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") + 1
    normal = ndtri(doubled_ranks / (2 * len(values) + 2))
    spread = values.std() if np.ptp(values) else math.inf
    return (normal + (values - values.mean()) / spread) / 2
