"""Learning targets against values worked by hand."""

import math

import numpy as np
import pytest
import torch

from qsweep.models.learners.objective import learning_targets
from qsweep.models.settings import AgentSettings
from qsweep.models.targets import lambda_returns, project
from tests.models.builders import make_learner, table_network, teach

HERE, THERE = np.eye(2).tolist()
LEARNERS = [
    {"warmup_steps": 0, "updates_per_step": 1},
    {"learner": "online", "online": {"rollout_steps": 1}},
]


def target_learned(next_q, agent, **step):
    """One SGD step of size 1/2 on a squared error lands on the target, shared with the bias."""
    network = table_network([[0] * len(next_q), next_q], task={"masked": "seen_after" in step})
    learner = make_learner(
        network,
        gamma=0.9,
        optimizer="sgd",
        loss="mse",
        learning_rate=0.25,
        max_grad_norm=None,
        **agent,
    )
    teach(learner, 1, [[HERE]], 0, step.pop("reward", 1), [[THERE]], **step)
    return network.q_values(np.float32([[HERE]]))[0, 0, 0]


@pytest.mark.parametrize("agent", LEARNERS)
def test_truncation_bootstraps_and_termination_does_not(agent):
    assert target_learned([3, 10], agent, ended=True) == pytest.approx(10)
    assert target_learned([3, 10], agent, ended=True, terminated=True) == pytest.approx(1)


@pytest.mark.parametrize("agent", [*LEARNERS, LEARNERS[0] | {"double": True}])
def test_the_bootstrap_obeys_the_next_mask(agent):
    masks = {
        "seen_before": {"mask": [[[True, True, False]]]},
        "seen_after": {"mask": [[[True, False, True]]]},
    }
    assert target_learned([1, 100, 2], agent, **masks) == pytest.approx(1 + 0.9 * 2)


@pytest.mark.parametrize("agent", LEARNERS)
def test_rewards_are_clipped_and_then_scaled(agent):
    agent = agent | {"clip_rewards": True, "reward_scale": 0.5}
    assert target_learned([0, 0], agent, reward=-7) == pytest.approx(-0.5)


def targets_of(online, target, agent=None, **columns):
    columns = {"observation": [HERE], "next_observation": [THERE], "action": [0]} | columns
    columns.setdefault("return", [1.0])
    columns.setdefault("discount", [0.9])
    tensors = {name: torch.tensor([column]) for name, column in columns.items()}
    return learning_targets(online, target, AgentSettings(**agent or {}), tensors.get)[0].numpy()


def test_double_lets_the_online_network_choose():
    online, target = table_network([[0, 0], [5, 1]]), table_network([[0, 0], [2, 10]])
    assert targets_of(online, target, {"double": True}) == pytest.approx(1 + 0.9 * 2)


@pytest.mark.parametrize(("floor", "bonus"), [(-10, 2 * math.log(0.25)), (-1, -1)])
def test_munchausen(floor, bonus):
    # At temperature 2 the allowed actions have probabilities 1/4 and 3/4 in both states.
    gap = 2 * math.log(3)
    network = table_network([[0, gap, 50], [5, 5 + gap, 50]])
    munchausen = {"enabled": True, "alpha": 0.5, "temperature": 2, "floor": floor}
    masks = {name: [[True, True, False]] for name in ("mask", "next_mask")}
    found = targets_of(network, network, {"munchausen": munchausen}, **masks)
    assert found == pytest.approx(1 + 0.5 * bonus + 0.9 * (5 + 2 * math.log(4)), rel=1e-5)


def test_quantile_targets_are_those_of_the_action_with_the_best_mean():
    table = [[[0, 0], [0, 0]], [[-10, 10], [2, 4]]]
    network = table_network(table, distribution="quantile", atoms=2)
    np.testing.assert_allclose(targets_of(network, network), [[2.8, 4.6]], rtol=1e-6)


def test_c51_targets_shift_the_best_actions_distribution():
    table = np.log([[[1, 1, 1]] * 2, [[0.8, 0.1, 0.1], [0.2, 0.4, 0.4]]])
    network = table_network(table, distribution="c51", atoms=3, value_min=0, value_max=2)
    found = targets_of(network, network, discount=[0.5])  # atoms move to 1, 1.5 and 2
    np.testing.assert_allclose(found, [[0, 0.4, 0.6]], atol=1e-6)


def test_a_team_bootstraps_from_the_agents_that_stay():
    network = table_network([[1, 2], [10, 3]], "vdn", {"agents": 3})
    columns = {"return": [3.0, 0, 0], "discount": [0, 0.5, 0.5]}
    found = targets_of(network, network, next_observation=[THERE, THERE, HERE], **columns)
    assert found == pytest.approx(1 + 0.5 * (10 + 2))


@pytest.mark.parametrize(
    ("atoms", "expected"),
    [
        ([-1, 0, 1], [0.2, 0.3, 0.5]),
        ([0, 0, 0], [0, 1, 0]),
        ([1, 1, 1], [0, 0, 1]),
        ([-1, -1, -1], [1, 0, 0]),
        ([-9, 0, 9], [0.2, 0.3, 0.5]),
        ([-0.5, 0.25, 2], [0.1, 0.1 + 0.225, 0.075 + 0.5]),
    ],
)
def test_c51_projection(atoms, expected):
    support, probabilities = torch.tensor([-1.0, 0, 1]), torch.tensor([0.2, 0.3, 0.5])
    found = project(torch.tensor(atoms).float(), probabilities, support)
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("trace", [0, 0.6, 1])
def test_lambda_returns_equal_the_forward_view(trace):
    steps, gamma = 12, 0.9
    reward, value = np.random.default_rng(0).normal(size=(2, steps))
    terminated, truncated = np.arange(steps) == 2, np.isin(np.arange(steps), [6, 7])
    ended = terminated | truncated

    def n_step(first, n):
        last = first + n - 1
        rewards = sum(gamma**k * reward[first + k] for k in range(n))
        return rewards + (0 if terminated[last] else gamma**n * value[last])

    def forward_view(first):
        most = next(t for t in range(first, steps) if ended[t] or t == steps - 1) - first + 1
        shorter = sum((1 - trace) * trace ** (n - 1) * n_step(first, n) for n in range(1, most))
        return shorter + trace ** (most - 1) * n_step(first, most)

    found = lambda_returns(reward, gamma * ~terminated, value, ended, trace)
    np.testing.assert_allclose(found, [forward_view(t) for t in range(steps)], atol=1e-6)


@pytest.mark.parametrize(
    "agent",
    [
        {"n_step": 2, "warmup_steps": 1, "updates_per_step": 1},
        {"learner": "online", "online": {"rollout_steps": 2, "trace_lambda": 1}},
    ],
)
def test_an_agent_truncated_before_its_game_ends_keeps_its_bootstrap(agent):
    network = table_network([[0, 0], [3, 10]], task={"agents_leave": True})
    learner = make_learner(network, gamma=0.9, loss="mse", **agent)
    there, gone = {"alive": [[True]]}, {"alive": [[False]]}
    teach(learner, 1, [[HERE]], 0, 1, [[THERE]], seen_before=there, seen_after=gone)
    teach(learner, 2, [[THERE]], 0, 0, [[THERE]], True, seen_before=gone, seen_after=gone)
    assert learner.loss_sum[0] == pytest.approx(10**2 / 2)
