"""A test of the Markov property: do earlier steps predict what the present observation cannot?

It pairs steps that have the same action and nearly the same observation. If the observation holds
the whole state, what differs in their outcomes is luck, which their histories cannot explain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qsweep.pipeline.evaluation.trace import Trajectory

LAGS, MAX_STEPS, MIN_PAIRS, PAIRS_A_FEATURE = 4, 8000, 200, 8
NEAR, STEPS_APART = 0.1, 10
"""A pair lies within this many standard deviations, and is this far apart in time."""
MIN_UNEXPLAINED = 0.1
"""Of an outcome's variance. With less left between paired steps, there is nothing to explain."""
MIN_SHARE, LUCKY_PAIRS = 0.05, 30
"""A fit to few pairs can seem to explain about this many of them by luck."""


class Gain(NamedTuple):
    outcome: str
    share: float
    """Of what differs between paired steps, that which their histories predict."""


def history_gain(trajectories: Sequence[Trajectory]) -> Gain | None:
    """For the reward or the observed value that history helps most with, if it clearly helps."""
    usable = [found for found in trajectories if len(found.rewards) > 1]
    if not usable or not usable[0].observations.size:
        return None
    present, past, actions, outcomes = (
        np.concatenate(column)[:MAX_STEPS] for column in zip(*map(_rows, usable), strict=True)
    )
    actions = np.unique(actions, axis=0, return_inverse=True)[1]  # A factored one has a row.
    present, past, outcomes = map(_standardised, (present, past, outcomes))
    first, other = _pairs(present, actions)
    if len(first) < MIN_PAIRS:
        return None
    gaps = np.nan_to_num(outcomes[first] - outcomes[other])  # A last step has no next observation.
    before = np.hstack([present, past])[first] - np.hstack([present, past])[other]
    errors = [
        _held_out_errors(features, gaps, actions[first])
        for features in (before[:, : present.shape[1]], before)
    ]
    unexplained = np.minimum(errors[0], (gaps**2).mean(0))
    shares = np.where(unexplained > 2 * MIN_UNEXPLAINED, 1 - errors[1] / (unexplained + 1e-12), 0)
    best = int(shares.argmax())
    if shares[best] < max(MIN_SHARE, LUCKY_PAIRS / len(first)):
        return None
    outcome = f"value {best - 1} of the next observation" if best else "the reward"
    return Gain(outcome, float(shares[best]))


def _rows(found: Trajectory) -> tuple[np.ndarray, ...]:
    """The history has the latest observations, the first, the last that differed, and the time."""
    seen, steps = found.observations, np.arange(len(found.rewards))
    earlier = [seen[np.maximum(steps - lag, 0)] for lag in (*range(1, LAGS + 1), len(steps))]
    changes = np.diff(seen, axis=0, append=np.nan)
    before_change = np.maximum.accumulate(np.where(changes.any(1), steps, 0))
    earlier += [seen[np.append(0, before_change[:-1])], steps[:, None]]
    return seen, np.hstack(earlier), found.actions, np.column_stack([found.rewards, changes])


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - np.nanmean(values, 0)
    spreads = np.nanstd(centred, 0)
    return centred / np.where(spreads > 1e-9 * np.nanmax(np.abs(values), 0), spreads, np.inf)


def _pairs(present: np.ndarray, actions: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    # Without some noise, all equal observations would have the same nearest one.
    noise = np.random.default_rng(0).normal(scale=1e-6, size=present.shape)
    points = np.column_stack([present + noise, actions])
    distances, found = KDTree(points).query(points, k=4, distance_upper_bound=NEAR)
    steps = np.arange(len(points))
    fits = np.isfinite(distances) & (np.abs(found - steps[:, None]) > STEPS_APART)
    pairs = np.column_stack([steps, found[steps, fits.argmax(1)]])[fits.any(1)]
    return np.unique(np.sort(pairs), axis=0).T


def _held_out_errors(features: np.ndarray, targets: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Of the better of one linear model and, if there are the data, one for each action."""
    models, flags = [features[:, features.any(0)]], actions[:, None] == np.unique(actions)
    if flags.shape[1] * models[0].shape[1] * PAIRS_A_FEATURE < len(features):
        models.append((flags[:, :, None] * models[0][:, None]).reshape(len(features), -1))
    return np.min([(_held_out_residuals(model, targets) ** 2).mean(0) for model in models], axis=0)


def _held_out_residuals(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each half of the pairs is predicted from the other."""
    residuals, half = np.empty_like(targets), np.arange(len(targets)) // 50 % 2 == 0
    for fitted in (half, ~half):
        gram = features[fitted].T @ features[fitted] + 0.01 * np.eye(features.shape[1])
        weights = np.linalg.solve(gram, features[fitted].T @ targets[fitted])
        residuals[~fitted] = targets[~fitted] - features[~fitted] @ weights
    return residuals
