from itertools import groupby

import numpy as np
import pytest

from qsweep.models.exploration import EpsilonGreedy

ACTIONS = 1000
"""With so many, a random action is almost never the greedy one, or the random one before it."""


def explore(epsilon, max_hold, masks, rows=100):
    explorer = EpsilonGreedy(rows, np.array([0, ACTIONS]), max_hold)
    generator = np.random.default_rng(0)
    q_values, epsilons = np.zeros((rows, ACTIONS), np.float32), np.full(rows, float(epsilon))
    return np.array([explorer(q_values, mask, epsilons, generator)[0] for mask in masks])


@pytest.mark.parametrize("max_hold", [1, 4, 64])
@pytest.mark.parametrize("epsilon", [0, 0.05, 0.5, 1])
def test_the_share_of_random_steps_is_epsilon_however_long_they_are_held(epsilon, max_hold):
    actions = explore(epsilon, max_hold, [None] * 2000)
    assert (actions != 0).mean() == pytest.approx(epsilon, rel=0.1, abs=0.002)


def test_holds_have_lengths_with_odds_of_n_to_the_power_minus_one_and_a_half():
    actions = explore(1, 4, [None] * 1000)
    lengths = [len(list(run)) for row in actions.T for _, run in groupby(row)]
    odds = np.array([1, 0.35355, 0.19245, 0.125, 0])
    shares = np.bincount(lengths)[1:6] / len(lengths)
    np.testing.assert_allclose(shares, odds / odds.sum(), atol=0.01)


def test_a_held_action_gives_way_when_the_mask_forbids_it():
    masks = np.random.default_rng(1).random((50, 100, ACTIONS)) < 0.5
    actions = explore(1, 64, masks)
    assert np.take_along_axis(masks, actions[..., None], 2).all()
    assert (actions[1:] == actions[:-1]).mean() > 0.3
