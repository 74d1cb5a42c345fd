"""When agents update and copy, and how they explore."""

import math
from collections import namedtuple

import numpy as np
import pytest

from qsweep.models.architecture import Architecture
from qsweep.models.batches import TaskSpec
from qsweep.models.config import AgentConfig, ModelConfig
from qsweep.models.dqn import DQN
from qsweep.models.exploration import Explorer, greedy
from qsweep.models.kernels.kernel_optimizer import KernelOptimizer
from qsweep.models.optimizer import Optimizer
from qsweep.models.schedules import Clock, learning_rate
from qsweep.observation import Observation
from tests.models.builders import make_agent, table_network, teach, zero_streams

Decision = namedtuple("Decision", "action max_q epsilon")
PLAIN_SGD = {"optimizer": "sgd", "loss": "mse", "max_grad_norm": None}


def copies_seen(envs, steps, **options):
    """The (step, updates) after which the target network had changed."""
    agent = make_agent(table_network([[0, 0]]), envs, **options)
    seen, last, ones = [], agent.learner.target.weights()["dense.0.bias"].copy(), np.ones((envs, 1))
    for step in range(envs, steps + 1, envs):
        teach(agent, step, ones, 0, 1, ones)
        if not np.array_equal(target := agent.learner.target.weights()["dense.0.bias"], last):
            seen.append((step, agent.learner.updates))
            last = target.copy()
    return seen


@pytest.mark.parametrize("every", [1, 3, 4, 10])
def test_target_copies_keep_their_period_whatever_the_update_period(every):
    options = {"warmup_steps": 0, "updates_per_step": 1 / every}
    by_updates = copies_seen(1, 21 * every, target_every_updates=7, **options)
    assert by_updates == [(updates * every, updates) for updates in (7, 14, 21)]
    by_steps = copies_seen(2, 56, target_every_steps=13, **options)
    assert [step for step, _ in by_steps] == [14, 26, 40, 52]


def test_updates_begin_after_the_warm_up_and_keep_their_rate():
    agent = make_agent(table_network([[0, 0]]), 10, warmup_steps=20, updates_per_step=0.15)
    updates, ones = [], np.ones((10, 1))
    for step in range(10, 70, 10):
        teach(agent, step, ones, 0, 1, ones)
        updates.append(agent.learner.updates)
    assert updates == [0, 0, 1, 3, 4, 6]


@pytest.mark.parametrize("beta", [0, 1])
def test_importance_weights_undo_the_bias_of_priorities(beta):
    network = table_network([[2]])
    priority = {"enabled": True, "alpha": 0.5, "beta": beta}
    agent = make_agent(
        network, 4, warmup_steps=64, learning_rate=0.05, prioritized=priority, **PLAIN_SGD
    )
    ones, learned = np.ones((4, 1)), []
    for step in range(4, 800, 4):
        teach(agent, step, ones, 0, [0, 0, 0, 4], ones, True, True)
        learned.append(network.q_values(np.ones((1, 1), np.float32)).item())
    # Unweighted, q settles where 3 q^1.5 = (4 - q)^1.5.
    expected = 1 if beta else 4 / (1 + 3 ** (2 / 3))
    assert np.mean(learned[50:]) == pytest.approx(expected, abs=0.06)


def test_actors_apply_their_own_batches_in_index_order():
    actors, k, rate, gamma, period = 3, 4, 0.1, 0.9, 9
    network = table_network([[0, 0], [0, 0]])
    online = {"apply": "per_actor", "rollout_steps": k}
    options = {"gamma": gamma, "learning_rate": rate, "target_every_steps": period, **PLAIN_SGD}
    agent = make_agent(network, actors, learner="online", online=online, **options)
    table, bias, target = np.zeros((2, 2)), np.zeros(2), np.zeros((2, 2))
    held, updates, luck = [[] for _ in range(actors)], 0, np.random.default_rng(0)
    for step in range(actors, 40 * actors, actors):
        before, action, after = luck.integers(2, size=(3, actors))
        reward, done = luck.normal(size=actors), luck.random(actors) < 0.2
        terminated = done & (luck.random(actors) < 0.5)
        teach(agent, step, np.eye(2)[before], action, reward, np.eye(2)[after], terminated, done)
        for actor, batch in enumerate(held):
            future = 0 if terminated[actor] else target[after[actor]].max()
            batch.append((before[actor], action[actor], reward[actor] + gamma * future))
            if len(batch) == k or done[actor]:
                q_values = table + bias
                for state, move, wanted in batch:
                    change = rate * 2 * (wanted - q_values[state, move]) / len(batch)
                    table[state, move] += change
                    bias[move] += change
                batch.clear()
                updates += 1
        if step % period == 0:
            target = table + bias
        assert agent.learner.updates == updates
        found = network.q_values(np.eye(2, dtype=np.float32))
        np.testing.assert_allclose(found, table + bias, atol=1e-5)


def test_pooled_rollouts_use_each_step_once_an_epoch():
    online = {"rollout_steps": 4, "epochs": 3, "minibatches": 2}
    agent = make_agent(
        table_network([[0]]), 2, learner="online", online=online, learning_rate=1e-12, **PLAIN_SGD
    )
    ones, rewards = np.ones((2, 1)), np.arange(8.0).reshape(4, 2)
    for index, reward in enumerate(rewards):
        assert agent.learner.updates == 0
        teach(agent, 2 * index + 2, ones, 0, reward, ones, True)
    assert agent.learner.updates == 6
    assert agent.learner.loss_sum == pytest.approx(6 * np.mean(rewards**2))


def decide(step, envs=1, mask=None, **epsilon):
    network = table_network([[1, 100, 2, 0]], task={"masked": bool(mask)})
    explorer = Explorer(
        network, AgentConfig(epsilon=epsilon | {"max_hold": 1}), envs, zero_streams()
    )
    masks = mask and np.tile(np.array(mask, bool), (envs, 1))
    observation = Observation(np.ones((envs, 1), np.float32), masks)
    actions = explorer.act(observation, Clock(step, step / 1000, 1000))
    return Decision(actions, explorer.max_q, explorer.epsilon)


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("length", [{"fraction": 0.4}, {"steps": 400}])
@pytest.mark.parametrize(
    ("schedule", "after_a_quarter", "last"),
    [
        ("linear", 0.7, 0.1),
        ("cosine", 0.5 + 0.4 * math.sqrt(0.5), 0.1),
        ("exponential", 0.3253, 0.1),
        ("constant", 0.9, 0.9),
    ],
)
def test_epsilon_schedules(schedule, after_a_quarter, last, length, delay):
    epsilon = {"schedule": schedule, "start": 0.9, "end": 0.1, "delay_steps": delay, **length}
    steps = [0, delay, delay + 100, delay + 400, 1000]
    found = [decide(step, **epsilon).epsilon.item() for step in steps]
    assert found == pytest.approx([0.9, 0.9, after_a_quarter, last, last], abs=1e-4)


def test_each_actor_anneals_to_its_own_end_on_its_own_steps():
    epsilon = {"steps": 10, "actor_ends": [0.1, 0.01, 0.5], "actor_odds": [0.6, 0.3, 0.1]}
    halfway, ends = (decide(steps * 2000, 2000, **epsilon).epsilon for steps in (5, 10))
    shares = [np.mean(ends == end) for end in epsilon["actor_ends"]]
    assert shares == pytest.approx(epsilon["actor_odds"], abs=0.03)
    np.testing.assert_allclose(halfway, (1 + ends) / 2)


@pytest.mark.parametrize(
    ("mask", "shares", "best"),
    [(None, [0.15, 0.55, 0.15, 0.15], 100), ([1, 0, 1, 1], [0.2, 0, 0.6, 0.2], 2)],
)
def test_random_and_greedy_actions_obey_the_mask(mask, shares, best):
    decision = decide(0, 4000, mask, schedule="constant", start=0.6)
    found = np.bincount(decision.action.ravel()) / 4000
    assert found == pytest.approx(shares, rel=0.12)
    assert (decision.max_q == best).all()


@pytest.mark.parametrize("value", [-np.inf, np.nan])
def test_a_diverged_run_makes_no_illegal_move_that_the_environment_would_be_blamed_for(value):
    q_values, mask = np.full((1, 3), value, np.float32), np.array([[0, 1, 0]], bool)
    action, best = greedy(q_values, mask, np.array([0, 3]))
    assert action.item() == 1
    assert not np.isfinite(best.item())


@pytest.mark.parametrize(
    ("decay", "share"), [("none", 1), ("linear", 0.75), ("cosine", (1 + math.sqrt(0.5)) / 2)]
)
def test_learning_rate_decay(decay, share):
    config = AgentConfig(learning_rate=0.5, learning_rate_decay=decay)
    assert learning_rate(config, Clock(25, 0.25, 100)) == pytest.approx(0.5 * share)


@pytest.mark.parametrize("kind", [Optimizer, KernelOptimizer])
def test_rmsprop_takes_the_nature_papers_steps(kind):
    network = DQN(Architecture(ModelConfig(hidden=(), dueling=False), TaskSpec((1,), "float32", 1)))
    optimizer = kind(
        dict(network.named_parameters()), AgentConfig(optimizer="rmsprop", max_grad_norm=None)
    )
    optimizer.flat_params.zero_()
    for number, gradient in enumerate((2, -1), start=1):
        optimizer.gradient[0] = gradient
        optimizer.step(0.1, number)
    # The means are 0.1 and 0.045, and the mean squares 0.2 and 0.24.
    steps = 2 / (0.2 - 0.1**2 + 0.01) ** 0.5 - 1 / (0.24 - 0.045**2 + 0.01) ** 0.5
    assert optimizer.flat_params[0].item() == pytest.approx(-0.1 * steps)


@pytest.mark.parametrize(
    ("progress", "gamma", "n_step"), [(0, 0.5, 3), (0.25, 0.7, 2), (0.9, 0.9, 1)]
)
def test_schedules_act_on_steps_that_were_stored_before(progress, gamma, n_step, monkeypatch):
    schedules = {
        "gamma": {"start": 0.5, "end": 0.9, "fraction": 0.5},
        "n_step": {"start": 3, "end": 1, "fraction": 0.5},
    }
    agent = make_agent(table_network([[0]]), warmup_steps=3, updates_per_step=1, **schedules)
    batches = []
    monkeypatch.setattr(agent.learner, "update", lambda batch, *_: batches.append(batch))
    for step, reward in enumerate([1, 10, 100, 0], start=1):
        teach(agent, step, [[1]], 0, reward, [[1]], progress=progress * (step == 4))
    (batch,) = batches
    assert batch.reward[0] == pytest.approx(sum((10 * gamma) ** k for k in range(n_step)))
    assert batch.discount[0] == pytest.approx(gamma**n_step)
