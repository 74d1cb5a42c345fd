"""Bootstrapped DQN: its loss by hand, its priors, and the head that an agent follows."""

import numpy as np
import pytest
import torch

from qsweep.models.actor import Actor
from qsweep.models.batches import Batch, TaskSpec
from qsweep.models.objectives.losses import bootstrapped, squared
from qsweep.models.replay.returns import ReturnRule
from tests.models.builders import as_tensors, make_agent, random_network, table_network, teach

TWO_HEADS = {"heads": 2, "prior_scale": 0}
ONLINE = [[[1, 2], [0, 0]], [[9, 9], [0, 10]]]
"""By state, action and head. In state 1, head 0 prefers action 0 and head 1 action 1."""
TARGET = [[[0, 0], [0, 0]], [[2, 8], [4, 6]]]


@pytest.mark.parametrize(
    ("double", "next_mask", "head_mask", "errors"),
    [
        (False, [1, 1], [1, 1], [1 - (1 + 4 / 2), 2 - (1 + 8 / 2)]),
        (True, [1, 1], [1, 1], [1 - (1 + 2 / 2), 2 - (1 + 6 / 2)]),
        (False, [1, 0], [1, 1], [1 - (1 + 2 / 2), 2 - (1 + 8 / 2)]),
        (False, [1, 1], [0, 1], [0, 2 - (1 + 8 / 2)]),
    ],
)
def test_each_head_bootstraps_from_its_own_best_action(
    backend, double, next_mask, head_mask, errors
):
    online, target = (table_network(one, backend, **TWO_HEADS) for one in (ONLINE, TARGET))
    masks = {"next_mask": np.bool_([next_mask]), "head_mask": np.bool_([head_mask])}
    batch = as_tensors(Batch([[1.0, 0]], [0], [1.0], [0.5], [[0.0, 1]], **masks))
    loss, metrics = bootstrapped(online, target, batch, double, squared)
    assert loss.item() == np.square(errors).mean()
    assert metrics["td_error"].item() == np.abs(errors).mean()


def test_the_prior_is_added_at_its_scale_and_never_learns(backend):
    task, seen = TaskSpec((2,), "float32", 2), torch.eye(2)
    network = random_network(task, backend, heads=3, prior_scale=2.5)
    before = network.weights()
    parts = [
        random_network(task, backend, heads=3, prior_scale=0).load_weights(weights).outputs(seen)
        for weights in (before, {name.removeprefix("prior."): before[name] for name in before})
    ]
    torch.testing.assert_close(network.outputs(seen), parts[0] + 2.5 * parts[1])
    assert not torch.allclose(*parts)

    agent = make_agent(network, warmup_steps=0, updates_per_step=1, target="soft")
    for step in range(1, 9):
        teach(agent, step, [[1, 0]], 0, 1, [[0, 1]])
    for trained in (network, agent.learner.target):
        changed = {name for name, one in trained.weights().items() if (one != before[name]).any()}
        assert changed == {name for name in before if not name.startswith("prior.")}


def test_a_row_follows_one_head_until_its_episode_ends():
    network, seen = table_network(ONLINE, **TWO_HEADS), np.float32([[1, 0]] * 200)
    actor = Actor(network, 200, np.random.default_rng(0))
    first = actor.step(seen)[:, 0]
    actor.start_episodes(np.arange(200) < 100)
    second = actor.step(seen)[:, 0]
    assert set(first) == {1, 2} and 70 < (first == 1).sum() < 130
    assert 30 < (first != second)[:100].sum() < 70 and (first == second)[100:].all()
    assert Actor(network, 1).step(seen[:1])[0, 0] == 1.5


def test_a_step_keeps_the_heads_that_were_drawn_for_it():
    network = random_network(TaskSpec((1,), "float32", 2), heads=10)
    agent = make_agent(network, envs=100, bootstrap_probability=0.3)
    teach(agent, 100, [[0]] * 100, 0, 0, [[0]] * 100)
    masks = agent.replay.batch(np.tile(np.arange(100), 2), ReturnRule(0.9, 1)).head_mask
    assert (masks[:100] == masks[100:]).all() and masks.mean() == pytest.approx(0.3, abs=0.05)
