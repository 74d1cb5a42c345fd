"""A test of the Markov property: do earlier steps predict what the present observation cannot?

It pairs steps that have the same action and nearly the same observation. If the observation holds
the whole state, what differs in their outcomes is luck, which their histories cannot explain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qsweep.pipeline.training.trace import Trajectory

LAGS, MAX_STEPS, MIN_PAIRS, PAIRS_A_FEATURE = 4, 8000, 300, 8
NEAR, STEPS_APART = 0.1, 10
"""A pair lies within this many standard deviations, and is this far apart in time."""
MIN_UNEXPLAINED = 0.1
"""Of an outcome's variance. With less left between paired steps, there is nothing to explain."""


class Gain(NamedTuple):
    outcome: str
    share: float
    """Of what differs between paired steps, that which their histories predict."""


def history_gain(trajectories: Sequence[Trajectory]) -> Gain | None:
    """For the reward or the observed value that history helps most with, if there are the data."""
    usable = [found for found in trajectories if len(found.rewards) > 1]
    if not usable or not usable[0].observations.size:
        return None
    present, past, actions, outcomes = (
        np.concatenate(column)[:MAX_STEPS] for column in zip(*map(_rows, usable), strict=True)
    )
    present, past, outcomes = map(_standardised, (present, past, outcomes))
    first, other = _pairs(present, actions)
    if len(first) < MIN_PAIRS:
        return None
    gaps = outcomes[first] - outcomes[other]
    before = np.hstack([present, past])[first] - np.hstack([present, past])[other]
    errors = [
        _held_out_errors(features, gaps, actions[first])
        for features in (before[:, : present.shape[1]], before)
    ]
    unexplained = np.minimum(errors[0], (gaps**2).mean(0))
    shares = np.where(unexplained > 2 * MIN_UNEXPLAINED, 1 - errors[1] / (unexplained + 1e-12), 0)
    best = int(shares.argmax())
    outcome = f"value {best - 1} of the next observation" if best else "the reward"
    return Gain(outcome, float(shares[best]))


def _rows(found: Trajectory) -> tuple[np.ndarray, ...]:
    """The history is the latest observations, and the episode's first, which may hold a cue."""
    seen, steps = found.observations, np.arange(len(found.rewards))
    earlier = [seen[np.maximum(steps - lag, 0)] for lag in (*range(1, LAGS + 1), len(steps))]
    # A last step has no next observation here, and counts as no change for the sake of its reward.
    changes = np.diff(seen, axis=0, append=seen[-1:])
    return seen, np.hstack(earlier), found.actions, np.column_stack([found.rewards, changes])


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0)
    spreads = centred.std(0)
    return centred / np.where(spreads > 1e-9 * np.abs(values).max(0), spreads, np.inf)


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
    """Of a linear model, for each action if there are the data. Each half predicts the other."""
    features = features[:, features.any(0)]
    flags = actions[:, None] == np.unique(actions)
    if flags.shape[1] * features.shape[1] * PAIRS_A_FEATURE < len(features):
        features = (flags[:, :, None] * features[:, None]).reshape(len(features), -1)
    residuals, half = np.empty_like(targets), np.arange(len(targets)) // 50 % 2 == 0
    for fitted in (half, ~half):
        gram = features[fitted].T @ features[fitted] + 0.01 * np.eye(features.shape[1])
        weights = np.linalg.solve(gram, features[fitted].T @ targets[fitted])
        residuals[~fitted] = targets[~fitted] - features[~fitted] @ weights
    return (residuals**2).mean(0)
