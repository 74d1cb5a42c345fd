"""DecQN's target and gradient against values worked by hand, and its kernels against autograd."""

import itertools

import numpy as np
import pytest
import torch

from qsweep.models.batches import Batch, TaskSpec
from qsweep.models.config import AgentConfig
from qsweep.models.exploration import EpsilonGreedy, greedy
from qsweep.models.objectives.losses import best_action, take_action
from qsweep.models.probes import probe
from qsweep.models.schedules import Clock
from tests.models.builders import PLAIN_AGENT, make_learner, random_network, table_network

HERE, THERE = np.eye(2, dtype=np.float32)[:, None]
TWO_AND_THREE = {"branches": (2, 3)}
SGD = {"optimizer": "sgd", "loss": "mse", "learning_rate": 0.1, "max_grad_norm": None}


@pytest.mark.parametrize(
    ("double", "next_mask", "future"),
    [
        (False, None, (4 + 10) / 2),
        (False, [1, 0, 1, 0, 1], (2 + 6) / 2),
        (True, None, (2 + 6) / 2),
        (True, [0, 1, 1, 1, 0], (4 + 0) / 2),
    ],
)
def test_the_target_is_the_mean_of_each_branchs_best(backend, double, next_mask, future):
    online = table_network([[1, 3, 5, 7, 9], [1, 0, 2, 1, 3]], backend, TWO_AND_THREE)
    learner = make_learner(online, AgentConfig(**PLAIN_AGENT | SGD | {"double": double}))
    target = table_network([[0] * 5, [2, 4, 0, 10, 6]], backend, TWO_AND_THREE)
    learner.target.load_weights(target.weights())
    batch = Batch(HERE, np.array([[1, 2]]), np.float32([1]), np.float32([0.5]), THERE)
    batch = batch._replace(next_mask=next_mask and np.array([next_mask], bool))
    (error,) = learner.update(batch, 1, Clock(0, 0.0, None))
    assert error == (3 + 5) / 2 - (1 + 0.5 * future)
    # Each picked output has half of the slope, 2 * error, in its weight and again in its bias.
    expected = np.array([1, 3, 5, 7, 9]) - 0.1 * 2 * error * np.array([0, 1, 1, 0, 0])
    np.testing.assert_allclose(online.q_values(HERE)[0], expected, rtol=1e-6)
    assert learner.gradients_by == ("kernel" if backend.kernel_layers else "autograd")


@pytest.mark.parametrize("seed", range(10))
def test_the_best_of_each_branch_is_the_best_of_all_combinations(seed):
    generator = np.random.default_rng(seed)
    branches = tuple(generator.integers(1, 5, 3).tolist())
    task = TaskSpec((1,), "float32", sum(branches), branches=branches)
    q_values = generator.standard_normal((6, task.actions), np.float32)
    mask = generator.random(q_values.shape) < 0.6
    mask[:, task.edges[1:] - 1] = True
    every = np.array(
        [*itertools.product(*itertools.starmap(range, itertools.pairwise(task.edges)))]
    )
    values = np.where(mask, q_values, -np.inf)[:, every].mean(2)

    actions, best_values = greedy(q_values, mask, task.edges)
    in_torch = best_action(random_network(task), torch.tensor(q_values), torch.tensor(mask))
    for found in (actions.reshape(6, 3), in_torch):
        np.testing.assert_array_equal(found, every[values.argmax(1)])
    for found in (best_values, take_action(torch.tensor(q_values), in_torch)):
        np.testing.assert_allclose(found, values.max(1), atol=1e-6)


def test_each_branch_explores_by_itself_within_its_mask():
    rows, edges = 20_000, np.array([0, 2, 6])
    q_values, mask = np.zeros((rows, 6), np.float32), np.tile(np.arange(6) != 3, (rows, 1))
    explore, generator = EpsilonGreedy(rows, edges, max_hold=1), np.random.default_rng(0)
    first, second = explore(q_values, mask, np.full(rows, 0.6), generator)[0].reshape(rows, 2).T
    shares = np.bincount(first * 4 + second - 2).reshape(2, 4) / rows
    np.testing.assert_allclose(shares, np.outer([0.7, 0.3], [0.6, 0, 0.2, 0.2]), atol=0.01)


def test_the_action_gap_is_what_a_change_of_one_part_costs():
    network = table_network([[1, 3, 5, 9, 3], [0] * 5], task=TWO_AND_THREE)
    assert probe(network, Batch(HERE, None, None))["action_gap"] == (2 / 2 + 4 / 2) / 2
