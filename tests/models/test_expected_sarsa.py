"""Expected SARSA's targets and losses against values worked by hand."""

import math

import numpy as np
import pytest
import torch

from qsweep.models.batches import TaskSpec
from tests.models.builders import make_agent, random_network, table_network, teach
from tests.models.test_objectives import HERE, THERE, objective_of, target_of


def sarsa(epsilon, **more):
    return {"algorithm": "expected_sarsa", "sarsa_epsilon": epsilon, **more}


@pytest.mark.parametrize(("epsilon", "future"), [(0, 10), (0.3, 0.1 + 8 + 0.4), (1, 5)])
@pytest.mark.parametrize("discount", [0.9, 0, -0.9], ids=["goes on", "ends", "opponent moves"])
def test_the_bootstrap_is_the_policys_mean(epsilon, future, discount, backend):
    network = table_network([[0, 0, 0], [1, 10, 4]], backend)
    found = target_of(network, network, agent=sarsa(epsilon), discount=[float(discount)])
    assert found == pytest.approx(1 + discount * future)


@pytest.mark.parametrize(
    ("mask", "future"), [([True, False, True], 0.15 * 1 + 0.85 * 4), ([True, False, False], 1)]
)
def test_epsilon_is_shared_among_the_allowed_actions(mask, future, backend):
    network = table_network([[0, 0, 0], [1, 100, 4]], backend)
    found = target_of(network, network, agent=sarsa(0.3), next_mask=[mask])
    assert found == pytest.approx(1 + 0.9 * future)


def test_double_takes_the_policy_from_the_online_network(backend):
    online, target = (table_network([[0, 0], row], backend) for row in ([5, 1], [2, 10]))
    found = target_of(online, target, agent=sarsa(0.5, double=True))
    assert found == pytest.approx(1 + 0.9 * (0.75 * 2 + 0.25 * 10))


def test_an_n_step_return_ends_in_the_expectation():
    network = table_network([[0, 0], [2, 10]])
    options = sarsa(0.5, n_step=2, warmup_steps=1, updates_per_step=1, gamma=0.5, loss="mse")
    player = make_agent(network, **options)
    teach(player, 1, [HERE], 0, 2, [HERE])
    teach(player, 2, [HERE], 0, 4, [THERE], done=True)
    # The next value is 8, so the targets are 2 + 4 / 2 + 8 / 4 and 4 + 8 / 2.
    assert player.learner.loss_sum == pytest.approx((6**2 + 8**2) / 2)


def test_vdn_sums_the_expectations_of_the_agents_that_stay(backend):
    network = table_network([[0, 2], [10, 2]], backend, {"agents": 3})
    team = {"observation": [HERE] * 3, "action": [0] * 3, "next_observation": [THERE, THERE, HERE]}
    team |= {"reward": [3.0, 0, 0], "discount": [0, 0.5, 0.5]}
    found = target_of(network, network, agent=sarsa(0.5, mixer="vdn"), **team)
    assert found == pytest.approx(1 + 0.5 * (8 + 1.5))


@pytest.mark.parametrize(
    ("discount", "wanted"), [(0.5, [0, 0.5125, 0.4875]), (-0.5, [0.4875, 0.5125, 0])]
)
def test_c51_targets_are_the_policys_mixture(discount, wanted, backend):
    table = np.log([[[0.5, 0.3, 0.2]] * 2, [[0.8, 0.1, 0.1], [0.2, 0.4, 0.4]]])
    network = table_network(table, backend, distribution="c51", atoms=3, value_min=0, value_max=2)
    # The mixture is 0.35, 0.325 and 0.325, and its atoms move to 1, 1 + discount and an end.
    found = objective_of(network, network, sarsa(0.5), discount=[discount])
    assert found.item() == pytest.approx(-np.dot(wanted, np.log([0.5, 0.3, 0.2])))


@pytest.mark.parametrize(
    ("discount", "other", "best"), [(0.5, (3.5 + 5.5) / 2, 2), (-0.5, (5.5 + 3.5) / 2, 0.25)]
)
def test_quantile_targets_are_the_policys_mixture(discount, other, best, backend):
    table = [[[0, 0]] * 3, [[-10, 10], [2, 4], [50, 50]]]
    network = table_network(table, backend, distribution="quantile", atoms=2)
    # The two quantiles' weights add up to 1, so each action gives its samples' mean Huber loss.
    step = {"discount": [discount], "next_mask": [[True, True, False]]}
    found = objective_of(network, network, sarsa(0.5), **step)
    assert found.item() == pytest.approx(0.25 * other + 0.75 * best)


@pytest.mark.parametrize("distribution", ["none", "c51", "quantile", "iqn"])
@pytest.mark.parametrize("double", [False, True])
def test_an_epsilon_of_0_gives_q_learnings_losses_and_gradients(distribution, double, backend):
    def losses_and_gradients(agent):
        task, model = TaskSpec((2,), "float32", 3), {"distribution": distribution, "atoms": 5}
        online, target = (random_network(task, backend, seed, **model) for seed in (0, 1))
        online.noise.generator = target.noise.generator = np.random.default_rng(0)
        rows = {"observation": [HERE, THERE], "next_observation": [THERE, HERE], "action": [0, 2]}
        rows |= {"reward": [1.0, -math.pi], "discount": [0.9, -0.9]}
        found = objective_of(online, target, agent | {"double": double}, **rows)
        losses = found[0] if distribution == "none" else found
        return losses, *torch.autograd.grad(losses.sum(), list(online.parameters()))

    torch.testing.assert_close(losses_and_gradients(sarsa(0)), losses_and_gradients({}))
