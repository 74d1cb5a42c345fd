"""`model.ordered_actions`: the weights by which outputs become Q-values."""

import numpy as np
import pytest

from qsweep.models.batches import TaskSpec
from qsweep.models.smoothing import smoothing_matrix
from tests.models.builders import make_agent, random_network, teach


def task_of(*parts, **more):
    actions = sum(parts) if "branches" in more else int(np.prod(parts))
    return TaskSpec((1,), "float32", actions, ordered_parts=parts, **more)


@pytest.mark.parametrize("size", [5, 10, 33])
def test_a_line_passes_unchanged_and_any_q_values_can_be_reached(size):
    matrix = smoothing_matrix(task_of(size), gain=1)
    line = 3.0 - 2 * np.arange(size)
    np.testing.assert_allclose(line @ matrix, line, atol=1e-4)
    assert np.linalg.matrix_rank(matrix) == size


def test_an_output_reaches_its_neighbours_more_the_nearer_they_are():
    reach = smoothing_matrix(task_of(33), gain=1)[16]
    assert (np.diff(reach[16:25]) < 0).all()
    assert reach[17] > reach[16] / 2
    np.testing.assert_allclose(reach, reach[::-1], atol=1e-7)


def test_the_gain_scales_the_differences_and_keeps_the_mean():
    found = np.float32([10, 20, 30, 40, 50]) @ smoothing_matrix(task_of(5), gain=0.1)
    np.testing.assert_allclose(found, [28, 29, 30, 31, 32], rtol=1e-6)


def test_a_part_of_few_values_is_not_smoothed_and_branches_stay_apart():
    one = smoothing_matrix(task_of(5), gain=1)
    np.testing.assert_array_equal(smoothing_matrix(task_of(2, 5), 1), np.kron(np.eye(2), one))
    factored = smoothing_matrix(task_of(2, 5, branches=(2, 5)), 1)
    np.testing.assert_array_equal(factored[2:], np.hstack([np.zeros((5, 2)), one]))


def test_the_gain_falls_where_returns_dwarf_each_reward():
    network = random_network(task_of(5), scales_rewards=True)
    agent = make_agent(network, reward_scale="auto", gamma=0.99, warmup_steps=10**6)
    for time in range(3000):
        teach(agent, time, [[0]], 0, -7, [[0]])
    # The return nears 100 rewards, and is scaled to about 3.
    assert network.scaling.smoothing_gain.item() == pytest.approx(0.5 * 3 / 100, rel=0.3)
