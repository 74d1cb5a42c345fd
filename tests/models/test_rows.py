"""`model.torso: rows`, on hand-worked tables."""

import numpy as np
import pytest
import torch

from qsweep.models.actor import Actor
from qsweep.models.batches import TaskSpec
from qsweep.models.inputs import network_inputs
from qsweep.models.operations import TORCH as OPS
from qsweep.models.q_function import QFunction
from qsweep.models.rows import row_inputs, row_values
from qsweep.models.running_statistics import add_observation
from qsweep.observation import Observation
from tests.models.builders import KERNELS, TORCH, random_network


def task_of(rows):
    """A table of two columns, and one more value after it."""
    size = 2 * rows + 1
    return TaskSpec((size,), "float32", rows, standardised=((0, size),), table=((0, 2 * rows),))


def test_each_row_is_read_with_a_summary_of_the_used_rows_and_the_rest():
    features, used = row_inputs(torch.tensor([[1.0, -2, 0, 0, 3, -6, 9]]), task_of(3), OPS)
    shared = [2, -4, 1, -6, 3, -2, 2 / 3, 9]
    expected = [[1, -2, 1, *shared], [0, 0, 0, *shared], [3, -6, 1, *shared]]
    np.testing.assert_allclose(features, expected)
    assert used.tolist() == [[1, 0, 1]]


def test_dueling_takes_its_means_over_the_used_rows():
    values_and_advantages = torch.tensor([[10.0, 1], [99, 7], [20, 3]])
    q_values = row_values(values_and_advantages, torch.tensor([[1.0, 0, 1]]), True, OPS)
    assert q_values.flatten().tolist() == [15 + 1 - 2, 15 + 7 - 2, 15 + 3 - 2]


def test_a_columns_scale_is_shared_by_its_rows_and_leaves_out_padding():
    scaling = random_network(task_of(3), torso="rows").scaling
    observations = np.float32([[10, 5, 30, 5, 0, 0, 1], [0, 0, 10, 5, 30, 5, 1]])
    add_observation(Observation(observations), observations[:, :0], scaling)
    inputs = network_inputs(observations, None, scaling)
    np.testing.assert_allclose(inputs[:, :6:2], [[-1, 1, 0], [0, -1, 1]], atol=1e-6)


@pytest.mark.parametrize("backend", [KERNELS, TORCH], ids=["kernels", "torch"])
def test_moving_rows_and_padding_about_moves_their_q_values_with_them(backend):
    network = random_network(task_of(6), backend, torso="rows", dueling=True, layer_norm=True)
    generator = np.random.default_rng(0)
    table = generator.normal(50, 9, (6, 2)) * (np.arange(6) < 4)[:, None]
    order = generator.permutation(6)
    observations = np.float32([[*table.flat, 3], [*table[order].flat, 3]])
    add_observation(Observation(observations), observations[:, :0], network.scaling)
    first, moved = Actor(network, 2).step(observations)
    assert len(set(first)) == 5
    np.testing.assert_allclose(moved, first[order], atol=1e-5)


def test_a_row_of_mean_values_is_not_taken_for_padding():
    network = random_network(task_of(3), torso="rows", dueling=True)
    observations = np.float32([[4, 1, 0, 0, 0, 0, 0], [4, 1, 4, 1, 4, 1, 0]])
    add_observation(Observation(observations), observations[:, :0], network.scaling)
    inputs = torch.from_numpy(network_inputs(observations, None, network.scaling))
    assert row_inputs(inputs, task_of(3), OPS)[1].tolist() == [[1, 0, 0], [1, 1, 1]]
    with torch.no_grad():
        shipped = QFunction(network)(torch.from_numpy(observations))
    np.testing.assert_allclose(shipped, Actor(network, 2).step(observations), atol=1e-6)
