"""What a task needs, as a spell of random play with a fixed seed shows it."""

from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from qsweep.envs.images import has_image
from qsweep.envs.probe import Needs
from qsweep.envs.random_play import random_steps
from qsweep.envs.registry import EnvFactory
from qsweep.envs.spaces import remembered_spans, spans_of, table_spans
from qsweep.envs.vector import TeamSpec
from qsweep.models.batches import table_indices
from qsweep.models.smoothing import MIN_VALUES
from qsweep.pipeline.task.markov import MAX_VALUES, history_gain

STEPS = 4000
MAX_KEPT_VALUES = 2048
"""The most values of an observation that is looked at. Of a larger one, only the rewards are."""
CLEAR_Z = 4.0
"""The z-score from which an effect is not put down to luck."""
MIN_ROWS = 3
MIN_UNPAID_STEPS = 0.25
"""The least share of steps that pay nothing, where rewards count as rare."""
MAX_PAID_STEPS = 0.01
"""The greatest share of steps with a positive reward, where rewards count as rare."""
MAX_PAID_EPISODES = 0.2
"""The greatest share of episodes with a positive reward, where rewards count as rare."""
LINEAR_SHARE = 0.8
"""The share of a part's effect that a straight line must explain, for its values to be ordered."""
POSITION_SHARE = 0.05
"""The share of an outcome that a row's position may explain, beyond what the row holds."""


class Play(NamedTuple):
    """One agent's steps, or one episode of them. Each array has a row for each step."""

    observations: np.ndarray
    masks: np.ndarray
    actions: np.ndarray
    """The [step, branch] outputs that were picked."""
    rewards: np.ndarray
    done: np.ndarray

    def episodes(self) -> list["Play"]:
        """The episodes, of which the last may be unfinished."""
        ends = np.flatnonzero(self.done[:-1]) + 1
        return list(map(Play._make, zip(*(np.split(array, ends) for array in self), strict=True)))

    def changes(self) -> np.ndarray:
        """How each step changed the observation. An episode's last step counts as no change."""
        following = np.roll(self.observations, -1, 0)
        is_known = ~self.done
        is_known[-1] = False
        return (following - self.observations) * is_known[:, None]


def find_needs(team: str, env: EnvFactory) -> Needs:
    """Play `STEPS` random steps, and say what they show about the first agent of a team."""
    spec = env.spec.teams[team]
    play = _play(team, env)
    return Needs(
        history=can_test_history(spec) and needs_history(play, _remembered(spec)),
        novelty=has_rare_rewards(play),
        rows=may_pick_rows(spec) and picks_rows(play, _indices(spec)),
        ordered_actions=has_ordered_parts(spec) and acts_in_order(play, spec),
    )


def _play(team: str, env: EnvFactory) -> Play:
    spec = env.spec.teams[team]
    is_kept = not spec.encoder.pixels and spec.encoder.shape[0] <= MAX_KEPT_VALUES
    kept_values = spec.encoder.shape[0] if is_kept else 0
    branches = len(spec.actions.branches)
    steps = []
    with closing(env.make_vector(1)) as envs:
        for observations, actions, result in islice(random_steps(envs), STEPS):
            seen = observations[team]
            if seen.alive is None or seen.alive[0]:
                values = seen.values[0].ravel()[:kept_values].astype(np.float64)
                mask = np.ones(1, bool) if seen.mask is None else seen.mask[0]
                has_left = seen.alive is not None and result.terminated[team][0]
                done = result.done[0] or has_left
                steps.append(
                    (values, mask, actions[team][:branches], result.rewards[team][0], done)
                )
    if not steps:  # The agent never had its turn.
        steps.append((np.zeros(kept_values), np.ones(1, bool), np.zeros(branches, int), -1.0, True))
    return Play._make(map(np.array, zip(*steps, strict=True)))


def can_test_history(team: TeamSpec) -> bool:
    """Whether what a history would remember can be tested. An image may hold what that lacks."""
    encoder = team.encoder
    if encoder.pixels or has_image(team.observation_space) or encoder.shape[0] > MAX_KEPT_VALUES:
        return False
    return 0 < len(_remembered(team)) <= MAX_VALUES


def _remembered(team: TeamSpec) -> list[int]:
    return [column for span in remembered_spans(team.observation_space) for column in range(*span)]


def needs_history(play: Play, columns: list[int]) -> bool:
    """Whether earlier steps predict what these columns of the present observation do not."""
    remembered = play._replace(observations=play.observations[:, columns])
    return history_gain(remembered.episodes()) is not None


def has_rare_rewards(play: Play) -> bool:
    """Whether random play is hardly ever paid, while many steps cost nothing.

    Where every step costs something, states that were never tried already look best to a new
    network, which draws the agent to them.
    """
    paid_episodes = np.mean([(episode.rewards > 0).any() for episode in play.episodes()])
    return bool(
        np.mean(play.rewards == 0) >= MIN_UNPAID_STEPS
        and np.mean(play.rewards > 0) < MAX_PAID_STEPS
        and paid_episodes < MAX_PAID_EPISODES
    )


def has_table(team: TeamSpec) -> bool:
    """Whether the action is one choice, and the observation has a row for each of its values."""
    rows = team.actions.choices
    return bool(rows and not team.encoder.pixels and table_spans(team.observation_space, rows))


def may_pick_rows(team: TeamSpec) -> bool:
    """Whether the spaces fit `model.torso: rows`, and by more than a likely coincidence."""
    if not has_table(team) or team.actions.outputs < MIN_ROWS or has_image(team.observation_space):
        return False
    table = table_spans(team.observation_space, team.actions.outputs)
    boxes = [
        stop - start
        for _, part, (start, stop) in spans_of(team.observation_space)
        if isinstance(part, spaces.Box) and (start, stop) in table
    ]
    return sum(boxes) >= 2 * team.actions.outputs


def _indices(team: TeamSpec) -> np.ndarray:
    rows = team.actions.outputs
    return table_indices(table_spans(team.observation_space, rows), rows)


def picks_rows(play: Play, indices: np.ndarray) -> bool:
    """Whether each action picks its row of the table, and its position says nothing more.

    Args:
        indices: Where each [row, column] of the table lies in an observation.
    """
    if not play.observations.size:
        return False
    tables = play.observations[:, indices]
    is_used = np.count_nonzero(tables, 2) > 0
    allowed = np.broadcast_to(play.masks, is_used.shape)
    has_choice = is_used.sum(1) > 0
    if (is_used != is_used[0]).any() and (allowed == is_used)[has_choice].all():
        return True  # The mask forbids exactly the padding.

    actions = play.actions[:, 0]
    contrast, mean_row = _chosen_and_mean(tables, allowed, actions)
    change, _ = _chosen_and_mean(play.changes()[:, indices], allowed, actions)
    reward = play.rewards[:, None] - play.rewards.mean()
    # The action is random, so each of these has a mean of 0 unless the chosen row matters. Since
    # the rows' contrasts add up to 0, no fixed row can give both halves of the actions one sign.
    effects = np.hstack([contrast * reward, change])
    even, odd = (_z_scores(effects[actions % 2 == parity]) for parity in (0, 1))
    if not ((even * odd > 0) & (np.minimum(abs(even), abs(odd)) > CLEAR_Z)).any():
        return False

    features = np.hstack([contrast, mean_row, allowed, np.ones((len(actions), 1))])
    outcomes = np.hstack([reward, change])
    residuals = outcomes - features @ np.linalg.lstsq(features, outcomes)[0]
    by_position, is_clear = _effects(actions, residuals)
    return not (is_clear & (by_position > POSITION_SHARE * len(actions) * outcomes.var(0))).any()


def _chosen_and_mean(
    tables: np.ndarray, allowed: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How each step's chosen row differs from the mean of its allowed rows, and that mean."""
    mean = tables.mean(1, where=allowed[:, :, None])
    return tables[np.arange(len(actions)), actions] - mean, mean


def _z_scores(values: np.ndarray) -> np.ndarray:
    """How many standard errors each column's mean lies from 0."""
    return values.sum(0) / (np.sqrt((values**2).sum(0)) + 1e-30)


def _effects(groups: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of squares that the groups explain of each outcome, and whether luck could not."""
    centred = outcomes - outcomes.mean(0)
    labels, counts = np.unique(groups, return_counts=True)
    sums = np.array([centred[groups == label].sum(0) for label in labels])
    explained = (sums**2 / counts[:, None]).sum(0)
    # By luck alone, this is the variance times a chi-squared number.
    freedom = len(labels) - 1
    by_luck = (freedom + 2 * CLEAR_Z * np.sqrt(2 * freedom)) * centred.var(0)
    return explained, explained > by_luck + 1e-30


def has_ordered_parts(team: TeamSpec) -> bool:
    """Whether any part of the action has enough values for `model.ordered_actions` to matter."""
    return max(team.actions.parts) >= MIN_VALUES


def discrete_parts(team: TeamSpec) -> list[int]:
    """The parts of the action that have enough values to be smoothed, but no declared order."""
    kinds = [leaf.kind for leaf in team.actions.leaves for _ in leaf.sizes]
    sizes = team.actions.parts
    return [part for part, kind in enumerate(kinds) if kind != "Box" and sizes[part] >= MIN_VALUES]


def acts_in_order(play: Play, team: TeamSpec) -> bool:
    """Whether each of the `discrete_parts` moves some outcome in step with its number.

    A line must also explain most of its effect on most outcomes, unlike a direction's on a place.
    """
    values = np.array([team.actions.picked(outputs) for outputs in play.actions.tolist()])
    outcomes = np.column_stack([play.rewards, play.changes()])
    for part in discrete_parts(team):
        explained, is_clear = _effects(values[:, part], outcomes)
        numbers = values[:, part] - values[:, part].mean()
        by_line = (numbers @ outcomes) ** 2 / (numbers @ numbers + 1e-30)
        shares = by_line[is_clear] / explained[is_clear]
        if not (len(shares) and shares.max() >= LINEAR_SHARE and np.median(shares) >= 0.5):
            return False
    return True
