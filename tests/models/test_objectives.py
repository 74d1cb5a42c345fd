"""Targets and losses against values worked by hand."""

import math

import numpy as np
import pytest
import torch

from qsweep.models.agents.without_replay import lambda_returns
from qsweep.models.batches import Batch, TaskSpec
from qsweep.models.config import AgentConfig
from qsweep.models.layers import initialise
from qsweep.models.mixers import QMIX
from qsweep.models.objectives import make_objective
from qsweep.models.objectives.losses import huber, project, quantile_huber
from tests.models.builders import (
    PLAIN_AGENT,
    as_tensors,
    make_agent,
    random_network,
    table_network,
    teach,
)

HERE, THERE = np.eye(2).tolist()
LEARNERS = [
    {"warmup_steps": 0, "updates_per_step": 1},
    {"learner": "online", "online": {"rollout_steps": 1}},
]


def target_learned(next_q, agent, **step):
    """One SGD step of size 1/2 on a squared error lands on the target, shared with the bias."""
    network = table_network([[0] * len(next_q), next_q], task={"masked": "next_mask" in step})
    player = make_agent(
        network,
        gamma=0.9,
        optimizer="sgd",
        loss="mse",
        learning_rate=0.25,
        max_grad_norm=None,
        **agent,
    )
    teach(player, 1, [HERE], 0, step.pop("reward", 1), [THERE], **step)
    return network.q_values(np.float32([HERE]))[0, 0]


@pytest.mark.parametrize("agent", LEARNERS)
def test_truncation_bootstraps_and_termination_does_not(agent):
    assert target_learned([3, 10], agent, done=True) == pytest.approx(10)
    assert target_learned([3, 10], agent, done=True, terminated=True) == pytest.approx(1)


@pytest.mark.parametrize("agent", [*LEARNERS, LEARNERS[0] | {"double": True}])
def test_the_bootstrap_obeys_the_next_mask(agent):
    masks = {"mask": [[True, True, False]], "next_mask": [[True, False, True]]}
    assert target_learned([1, 100, 2], agent, **masks) == pytest.approx(1 + 0.9 * 2)


@pytest.mark.parametrize("agent", LEARNERS)
def test_rewards_are_clipped_and_then_scaled(agent):
    agent = agent | {"clip_rewards": True, "reward_scale": 0.5}
    assert target_learned([0, 0], agent, reward=-7) == pytest.approx(-0.5)


def objective_of(online, target, agent=None, **columns):
    step = {"observation": [HERE], "action": [0], "reward": [1.0], "discount": [0.9]}
    batch = as_tensors(Batch(**step | {"next_observation": [THERE]} | columns))
    config = AgentConfig(**PLAIN_AGENT | (agent or {}))
    return make_objective(online.architecture, config, online.ops)(online, target, batch)


def target_of(*networks, **options):
    """The Q-value that is regressed on must be 0."""
    _, metrics = objective_of(*networks, **options)
    return -metrics["td_error"].item()


def test_double_lets_the_online_network_choose(backend):
    online, target = (table_network([[0, 0], row], backend) for row in ([5, 1], [2, 10]))
    assert target_of(online, target, agent={"double": True}) == pytest.approx(1 + 0.9 * 2)


def test_each_pass_of_a_noisy_network_has_noise_of_its_own(backend):
    """So the noise that picks Double's bootstrap action is not the noise that is trained with."""
    network = random_network(TaskSpec((2,), "float32", 2), backend, noisy=True)
    network.noise.generator, seen = np.random.default_rng(0), []
    network.register_forward_hook(lambda module, inputs, q_values: seen.append(q_values.detach()))
    target = random_network(TaskSpec((2,), "float32", 2), backend)
    objective_of(network, target, {"double": True}, next_observation=[HERE])
    chooser, trained = seen
    assert (chooser != trained).all()


@pytest.mark.parametrize(("floor", "bonus"), [(-10, 2 * math.log(0.25)), (-1, -1)])
def test_munchausen(floor, bonus, backend):
    # At temperature 2 the allowed actions have probabilities 1/4 and 3/4 in both states.
    gap = 2 * math.log(3)
    network = table_network([[0, gap, 50], [5, 5 + gap, 50]], backend)
    munchausen = {"enabled": True, "alpha": 0.5, "temperature": 2, "floor": floor}
    masks = {name: [[True, True, False]] for name in ("mask", "next_mask")}
    found = target_of(network, network, agent={"munchausen": munchausen}, **masks)
    assert found == pytest.approx(1 + 0.5 * bonus + 0.9 * (5 + 2 * math.log(4)), rel=1e-5)


def test_huber_and_its_gradient():
    errors = torch.tensor([-3, -0.5, 0, 1, 2], requires_grad=True)
    assert huber(errors).tolist() == [2.5, 0.125, 0, 0.5, 1.5]
    assert torch.autograd.grad(huber(errors).sum(), errors)[0].tolist() == [-1, -0.5, 0, 1, 1]


def test_the_quantile_loss_weighs_each_side_by_its_level(backend):
    ops = table_network([[0]], backend).ops
    levels = torch.tensor([0.25, 0.75])
    found = quantile_huber(torch.tensor([[0.0, 3]]), levels, torch.tensor([[0.5, 5]]), ops)
    lower, upper = (0.125 + 4.5) / 4, 2 / 4 + 1.5 * 3 / 4
    assert found.item() == pytest.approx((lower + upper) / 2)


def test_quantile_targets_are_those_of_the_action_with_the_best_mean(backend):
    table = [[[0, 0], [0, 0]], [[-10, 10], [2, 4]]]
    network = table_network(table, backend, distribution="quantile", atoms=2)
    # The samples are 2.8 and 4.6, and the two quantiles' weights add up to 1.
    assert objective_of(network, network).item() == pytest.approx((2.3 + 4.1) / 2)


def test_c51_targets_shift_the_best_actions_distribution(backend):
    table = np.log([[[0.5, 0.3, 0.2]] * 2, [[0.8, 0.1, 0.1], [0.2, 0.4, 0.4]]])
    network = table_network(table, backend, distribution="c51", atoms=3, value_min=0, value_max=2)
    found = objective_of(network, network, discount=[0.5])  # The atoms move to 1, 1.5 and 2.
    assert found.item() == pytest.approx(-0.4 * math.log(0.3) - 0.6 * math.log(0.2))


def test_a_team_bootstraps_from_the_agents_that_stay(backend):
    network = table_network([[0, 2], [10, 3]], backend, {"agents": 3})
    team = {"observation": [HERE] * 3, "action": [0] * 3, "next_observation": [THERE, THERE, HERE]}
    found = target_of(
        network, network, reward=[3.0, 0, 0], discount=[0, 0.5, 0.5], agent={"mixer": "vdn"}, **team
    )
    assert found == pytest.approx(1 + 0.5 * (10 + 2))


def test_qmix_is_the_papers_monotonic_network(backend):
    task = TaskSpec((1,), "float32", 2, agents=3, state_size=7)
    network = random_network(task, backend)
    initialise(
        mixer := QMIX(task, network.ops), np.random.default_rng(0), network.architecture.config
    )
    weights = dict(mixer.named_parameters())
    values, state = torch.linspace(-9, 9, 18).view(6, 3), torch.linspace(-1, 1, 42).view(6, 7)
    hidden = (state @ weights["0.weight"].T + weights["0.bias"]).relu()
    made = hidden @ weights["1.weight"].T + weights["1.bias"]
    first, bias, second, baseline = made.split([96, 32, 32, 1], 1)
    mixed = torch.einsum("sa,sah->sh", values, first.abs().view(6, 3, 32)) + bias
    expected = (torch.nn.functional.elu(mixed) * second.abs()).sum(1) + baseline[:, 0]
    torch.testing.assert_close(mixer(values, state), expected)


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
    done = terminated | truncated

    def n_step(first, n):
        last = first + n - 1
        rewards = sum(gamma**k * reward[first + k] for k in range(n))
        return rewards + (0 if terminated[last] else gamma**n * value[last])

    def forward_view(first):
        most = next(t for t in range(first, steps) if done[t] or t == steps - 1) - first + 1
        shorter = sum((1 - trace) * trace ** (n - 1) * n_step(first, n) for n in range(1, most))
        return shorter + trace ** (most - 1) * n_step(first, most)

    found = lambda_returns(reward, gamma * ~terminated, value, done, trace)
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
    player = make_agent(network, gamma=0.9, loss="mse", **agent)
    teach(player, 1, [HERE], 0, 1, [THERE], alive=[True], next_alive=[False])
    teach(player, 2, [THERE], 0, 0, [THERE], True, alive=[False], next_alive=[False])
    assert player.learner.loss_sum == pytest.approx(10**2 / 2)
