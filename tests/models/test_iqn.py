"""IQN's network and loss on hand-worked arrays, and the quantiles that it learns."""

import numpy as np
import pytest
import torch

from qsweep.models.batches import Batch, TaskSpec
from qsweep.models.objectives.losses import iqn
from tests.models.builders import as_tensors, make_agent, random_network, teach

TASK = TaskSpec((1,), "float32", 1)


def cosine_network(backend):
    """Its quantile at a level is the observation times 2 - 2 cos(pi * level)."""
    network = random_network(TASK, backend, distribution="iqn", atoms=2, hidden=())
    weights = {"levels.weight": -2 * np.eye(64)[1:2], "levels.bias": [2]}
    return network.load_weights(weights | {"dense.0.weight": [[1]], "dense.0.bias": [0]})


def test_quantiles_by_hand(backend):
    network, seen = cosine_network(backend), torch.tensor([[1.0], [3]])
    found = network.outputs(seen, torch.tensor([0, 1 / 3, 1 / 2])).detach()
    np.testing.assert_allclose(found, [[[0, 1, 2]], [[0, 3, 6]]], atol=1e-5)
    np.testing.assert_allclose(network.q_values(seen.numpy()), [[2], [6]], atol=1e-5)


def test_the_loss_by_hand(backend, monkeypatch):
    """The quantiles are 1 and 3, at levels 1/3 and 2/3. The samples are 0.5 and 2.5."""
    online, target = cosine_network(backend), cosine_network(backend)
    monkeypatch.setattr(online.levels, "draw", lambda: torch.tensor([1 / 3, 2 / 3]))
    monkeypatch.setattr(target.levels, "draw", lambda: torch.tensor([0, 1 / 2]))
    loss = iqn(online, target, as_tensors(Batch([[1.0]], [0], [0.5], [0.5], [[2.0]])))
    first = (2 / 3 * 0.125 + 1 / 3 * 1) / 2
    second = (1 / 3 * 2 + 1 / 3 * 0.125) / 2
    assert loss.item() == pytest.approx(first + second, abs=1e-5)


def test_levels_are_uniform_in_training_and_fixed_in_evaluation():
    network = random_network(TASK, distribution="iqn", atoms=4)
    network.noise.generator = np.random.default_rng(0)
    drawn = np.sort(np.concatenate([network.levels.draw() for _ in range(500)]))
    np.testing.assert_allclose(drawn, np.linspace(0, 1, 2000), atol=0.02)
    with network.without_noise():
        assert network.levels.draw().tolist() == [1 / 8, 3 / 8, 5 / 8, 7 / 8]


def test_it_learns_the_quantiles_of_a_lottery():
    """One ticket in four wins 20."""
    network = random_network(TASK, distribution="iqn", atoms=8, hidden=(32, 32))
    agent = make_agent(network, 4, warmup_steps=0, learning_rate=0.01, batch_size=32)
    for step in range(4, 2000, 4):
        teach(agent, step, [[1]] * 4, 0, [0, 0, 0, 20], [[1]] * 4, terminated=True, done=True)
    found = network.outputs(torch.ones(1, 1), torch.tensor([0.1, 0.5, 0.9])).flatten()
    assert found.tolist() == pytest.approx([0, 0, 20], abs=3)
