"""A test of the Markov property: do earlier steps predict what the present observation cannot?

It pairs steps that have the same action and nearly the same observation. If the observation holds
the whole state, what differs in their outcomes is luck, which their histories cannot explain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qsweep.pipeline.evaluation.trace import Trajectory

LAGS = 4
"""The number of latest observations in a step's history."""
MAX_STEPS = 8000
MIN_PAIRS = 200
PAIRS_A_FEATURE = 8
"""The pairs that each feature needs before a model is fitted for each action."""
NEAR = 0.1
"""The distance, in standard deviations, within which a pair's observations lie."""
STEPS_APART = 10
"""The distance in time that a pair's steps must exceed."""
MIN_UNEXPLAINED = 0.1
"""The share of an outcome's variance that must be left between paired steps to be explained."""
MIN_SHARE = 0.05
"""The smallest `Gain.share` that is reported."""
LUCKY_PAIRS = 30
"""The number of pairs that a fit can seem to explain by luck."""


class Gain(NamedTuple):
    """How much the history helps to predict one outcome of a step."""

    outcome: str
    share: float
    """The share of what differs between paired steps that their histories predict."""


def history_gain(trajectories: Sequence[Trajectory]) -> Gain | None:
    """The gain for the reward or observed value that history helps most, if it clearly helps."""
    usable = [trajectory for trajectory in trajectories if len(trajectory.rewards) > 1]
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
    features = np.hstack([present, past])
    feature_gaps = features[first] - features[other]
    error_without_past = _held_out_errors(feature_gaps[:, : present.shape[1]], gaps, actions[first])
    error_with_past = _held_out_errors(feature_gaps, gaps, actions[first])
    unexplained = np.minimum(error_without_past, (gaps**2).mean(0))
    explained = 1 - error_with_past / (unexplained + 1e-12)
    shares = np.where(unexplained > 2 * MIN_UNEXPLAINED, explained, 0)
    best = int(shares.argmax())
    if shares[best] < max(MIN_SHARE, LUCKY_PAIRS / len(first)):
        return None
    outcome = f"value {best - 1} of the next observation" if best else "the reward"
    return Gain(outcome, float(shares[best]))


def _rows(trajectory: Trajectory) -> tuple[np.ndarray, ...]:
    """Each step's observation, history, action and outcomes (the reward and what changed).

    The history has the latest observations, the first, the last that differed, and the time.
    """
    observations = trajectory.observations
    steps = np.arange(len(trajectory.rewards))
    earlier = [
        observations[np.maximum(steps - lag, 0)] for lag in (*range(1, LAGS + 1), len(steps))
    ]
    changes = np.diff(observations, axis=0, append=np.nan)
    before_change = np.maximum.accumulate(np.where(changes.any(1), steps, 0))
    earlier += [observations[np.append(0, before_change[:-1])], steps[:, None]]
    outcomes = np.column_stack([trajectory.rewards, changes])
    return observations, np.hstack(earlier), trajectory.actions, outcomes


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - np.nanmean(values, 0)
    spreads = np.nanstd(centred, 0)
    return centred / np.where(spreads > 1e-9 * np.nanmax(np.abs(values), 0), spreads, np.inf)


def _pairs(present: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Two rows of indices, which pair steps that have one action and nearly one observation."""
    from scipy.spatial import KDTree

    # Without some noise, all equal observations would have the same nearest one.
    noise = np.random.default_rng(0).normal(scale=1e-6, size=present.shape)
    points = np.column_stack([present + noise, actions])
    distances, neighbours = KDTree(points).query(points, k=4, distance_upper_bound=NEAR)
    steps = np.arange(len(points))
    fits = np.isfinite(distances) & (np.abs(neighbours - steps[:, None]) > STEPS_APART)
    pairs = np.column_stack([steps, neighbours[steps, fits.argmax(1)]])[fits.any(1)]
    return np.unique(np.sort(pairs), axis=0).T


def _held_out_errors(features: np.ndarray, targets: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Each target's mean squared error on held-out pairs.

    It is that of the better of one linear model and, if there are the data, one for each action.
    """
    shared = features[:, features.any(0)]
    one_hot = actions[:, None] == np.unique(actions)
    models = [shared]
    if one_hot.shape[1] * shared.shape[1] * PAIRS_A_FEATURE < len(features):
        by_action = one_hot[:, :, None] * shared[:, None]
        models.append(by_action.reshape(len(features), -1))
    return np.min([(_held_out_residuals(model, targets) ** 2).mean(0) for model in models], axis=0)


def _held_out_residuals(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The residuals of a ridge regression that predicts each half of the pairs from the other."""
    residuals = np.empty_like(targets)
    half = np.arange(len(targets)) // 50 % 2 == 0
    for fitted in (half, ~half):
        gram = features[fitted].T @ features[fitted] + 0.01 * np.eye(features.shape[1])
        weights = np.linalg.solve(gram, features[fitted].T @ targets[fitted])
        residuals[~fitted] = targets[~fitted] - features[~fitted] @ weights
    return residuals
