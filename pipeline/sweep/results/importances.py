"""Which keys mattered in a sweep, by a stepwise analysis of variance of its trials.

A search copies a good trial's values into later trials, so a key without any effect can go along
with high scores. A key therefore counts only for what the keys before it leave unexplained, and
only if that is more than chance would explain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from qsweep.pipeline.config.space import Space
from qsweep.pipeline.sweep.axes import coordinates
from qsweep.pipeline.sweep.race.surrogate import DECIMALS, normalised
from qsweep.pipeline.sweep.trials import Trial

SIGNIFICANCE = 0.01
"""The level of the F-tests, which all keys share."""
EXACT_FIT = 1e-9
"""The share of the variance below which only rounding is left to explain."""


class _Fit(NamedTuple):
    """A least-squares fit of the scores."""

    error: float
    """The sum of the squared residuals."""
    freedom: int
    """The residuals' degrees of freedom."""


def importances(space: Space, trials: Sequence[Trial], sign: int) -> dict[str, float]:
    """The share of the scores' variance that each key explains, for the keys with a clear effect.

    A trial that was pruned or diverged counts at the worst value.
    """
    trained = [trial for trial in trials if trial.seeds]
    worst = min(sign * trial.value for trial in trained if trial.value is not None)
    scores = normalised([worst if each.value is None else sign * each.value for each in trained])
    places = {
        key: np.array([coordinates(key, dimension, trial.point.get(key)) for trial in trained])
        for key, dimension in space.items()
    }

    def fitted(keys: Sequence[str]) -> _Fit:
        # The squares let a key's best value lie inside its range.
        columns = [places[key] ** power for key in keys for power in (1, 2)]
        design = np.column_stack([np.ones(len(scores)), *columns])
        weights, _, rank, _ = np.linalg.lstsq(design, scores, rcond=1e-8)
        return _Fit(float(np.square(scores - design @ weights).sum()), len(scores) - rank)

    shares: dict[str, float] = {}
    fit = fitted([])
    total = fit.error
    while fit.error > EXACT_FIT * total and len(shares) < len(space):
        fits = {key: fitted([*shares, key]) for key in space if key not in shares}
        p_values = {key: _p_value(fit, larger) for key, larger in fits.items()}
        key = min(p_values, key=p_values.__getitem__)
        if p_values[key] > SIGNIFICANCE / len(space):
            break
        shares[key] = round((fit.error - fits[key].error) / total, DECIMALS)
        fit = fits[key]
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _p_value(smaller: _Fit, larger: _Fit) -> float:
    """The F-test of the columns that one fit adds to another."""
    added = smaller.freedom - larger.freedom
    if not (added and larger.freedom):
        return 1.0
    gain = max(smaller.error - larger.error, 0) / added
    noise = max(larger.error, EXACT_FIT * smaller.error) / larger.freedom
    return float(fdtrc(added, larger.freedom, gain / noise))
