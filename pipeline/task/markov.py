"""A test of the Markov property: do earlier steps predict what the present observation cannot?

It pairs steps that have the same action and nearly the same observation. If the observation holds
the whole state, what differs in their outcomes is luck, which their histories cannot explain.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

LAGS = 4
"""The number of latest steps in a step's history."""
MAX_STEPS = 8000
MAX_VALUES = 128
"""The most values of an observation that is tested."""
MAX_ACTIONS = 8
"""The most actions that are also tested one by one."""
GRIDS = (0.125, 0.25, 0.5)
"""The sides, in standard deviations, of the cells in which a pair's observations lie. The first
that gives `ENOUGH_PAIRS` is taken."""
ENOUGH_PAIRS = 400
MIN_PAIRS = 100
MIN_UNEXPLAINED = 0.1
"""The share of an outcome's variance that must be left between paired steps to be explained."""
MIN_SHARE = 0.15
"""The smallest `Gain.share` that is reported."""
MARGIN = 10
"""How far a squared z-score must exceed the highest that luck is expected to give."""


class Episode(Protocol):
    """One agent's episode. Each array has a row for each step."""

    @property
    def observations(self) -> np.ndarray: ...
    @property
    def actions(self) -> np.ndarray: ...
    @property
    def rewards(self) -> np.ndarray: ...


class Gain(NamedTuple):
    """How much the history helps to predict one outcome of a step."""

    outcome: str
    share: float
    """The share of what differs between paired steps that their histories predict."""


def history_gain(episodes: Sequence[Episode]) -> Gain | None:
    """The gain for the reward or observed value that history helps most, if it clearly helps."""
    usable = [episode for episode in episodes if len(episode.rewards)]
    has_history = any(len(episode.rewards) > 1 for episode in usable)
    if not (has_history and 0 < usable[0].observations.shape[1] <= MAX_VALUES):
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
    differs = gaps != 0
    present_gaps = present[first] - present[other]
    gaps = _residuals(gaps, present_gaps, actions[first]) * differs
    past_gaps = _residuals(past[first] - past[other], present_gaps, actions[first])
    # The gap between two steps has twice the variance of one.
    gaps[:, (gaps**2).mean(0) < 2 * MIN_UNEXPLAINED] = 0

    shares = np.max([_explained(*view) for view in _views(gaps, past_gaps, actions[first])], 0)
    best = int(shares.argmax())
    if shares[best] < MIN_SHARE:
        return None
    outcome = f"value {best - 1} of the next observation" if best else "the reward"
    return Gain(outcome, float(shares[best]))


def _rows(episode: Episode) -> tuple[np.ndarray, ...]:
    """Each step's observation, history, action and outcomes (the reward and what changed).

    The history has the latest steps, the first observation, the last that differed, and the time.
    """
    observations = episode.observations.astype(np.float64)
    steps = np.arange(len(episode.rewards))
    actions = episode.actions.reshape(len(steps), -1)
    earlier = [observations[np.zeros_like(steps)], steps[:, None]]
    for lag in range(1, LAGS + 1):
        earlier.append(observations[np.maximum(steps - lag, 0)])
        earlier.append(actions[np.maximum(steps - lag, 0)] * (steps >= lag)[:, None])
    changes = np.diff(observations, axis=0, append=np.nan)
    before_change = np.maximum.accumulate(np.where(changes.any(1), steps, 0))
    earlier.append(observations[np.append(0, before_change[:-1])])
    outcomes = np.column_stack([episode.rewards, changes])
    return observations, np.hstack(earlier), actions, outcomes


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - np.nanmean(values, 0)
    spreads = np.nanstd(centred, 0)
    return centred / np.where(spreads > 1e-9 * np.nanmax(np.abs(values), 0), spreads, np.inf)


def _pairs(present: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two steps of each pair, which have one action and nearly one observation.

    No step is in two pairs, and the order within a pair is random. So without any effect of the
    history, each gap is as likely to have one sign as the other.
    """
    shuffled = np.random.default_rng(0).permutation(len(present))
    for side in GRIDS:
        cells = np.column_stack([np.floor(present / side + 0.5), actions])[shuffled]
        order = np.lexsort(cells.T)
        is_like_next = (cells[order[1:]] == cells[order[:-1]]).all(1)
        places = np.arange(len(is_like_next))
        starts_of_cells = np.maximum.accumulate(np.where(is_like_next, 0, places + 1))
        firsts = places[is_like_next & ((places - starts_of_cells) % 2 == 0)]
        if len(firsts) >= ENOUGH_PAIRS:
            break
    return shuffled[order[firsts]], shuffled[order[firsts + 1]]


def _residuals(values: np.ndarray, present_gaps: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """What a linear model of the small gaps between paired observations leaves of the values."""
    groups = actions if actions.max() < MAX_ACTIONS else np.zeros_like(actions)
    residuals = values.copy()
    for group in np.unique(groups):
        features = present_gaps[groups == group]
        gram = features.T @ features + 1e-6 * np.eye(features.shape[1])
        weights = np.linalg.solve(gram, features.T @ values[groups == group])
        residuals[groups == group] -= features @ weights
    return residuals


def _views(
    gaps: np.ndarray, past_gaps: np.ndarray, actions: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The gaps of outcomes and histories, in each way that the action may bear on their link."""
    yield gaps, past_gaps
    yield gaps, past_gaps * (actions - actions.max() / 2)[:, None]
    if actions.max() < MAX_ACTIONS:
        for action in np.unique(actions):
            yield gaps[actions == action], past_gaps[actions == action]


def _explained(gaps: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The share of each outcome that its best feature explains, or 0 if that may be luck.

    Only the pairs in which an outcome differs count, so that a rare reward is tested as well.
    """
    products = (features.T @ gaps) ** 2
    squared_z = products / ((features**2).T @ gaps**2 + 1e-12)
    shares = products / ((features**2).T @ (gaps != 0) * (gaps**2).sum(0) + 1e-12)
    is_clear = squared_z > 2 * np.log(products.size) + MARGIN
    return np.where(is_clear, shares, 0).max(0)
