"""`agent.novelty`: its counts, and the bonus that replay adds."""

import numpy as np
import pytest

from qsweep.models.batches import TaskSpec, Transition
from qsweep.models.novelty import Novelty, bonuses
from qsweep.models.replay.returns import ReturnRule
from qsweep.models.schedules import Clock
from tests.models.builders import make_agent, random_network, teach

FLAGS = TaskSpec((2,), "float32", 2, only_flags=True)


def at(progress):
    return Clock(0, progress, None)


def visit(novelty, observation, reward=1.0):
    values = np.float32([observation])
    step = Transition(values, None, np.array([reward]), np.int8([0]), values, None)
    return novelty.visit(step, 0.9)


def test_the_bonus_is_how_much_rarer_than_usual_a_state_is():
    novelty = Novelty(FLAGS, 1, weight=2)
    common = [visit(novelty, [0, 1]) for _ in range(4)][-1]
    rare = visit(novelty, [1, 1])
    rarities = np.array([1, 2**-0.5, 3**-0.5, 1 / 2, 1])
    usual = rarities.cumsum() / np.arange(1, 6)
    size = np.sqrt(np.mean((rarities - usual) ** 2))
    found = bonuses(novelty.bonus(at(0), reward_factor=4), np.vstack([common, rare]))
    np.testing.assert_allclose(found, 2 / 4 * (np.array([1 / 2, 1]) - usual[-1]) / size)


def test_it_is_larger_until_the_first_pay_and_then_fades_to_nothing():
    novelty = Novelty(FLAGS, 1, weight=1)
    for _ in range(2):
        visit(novelty, [0, 1], reward=-1.0)
    unpaid = novelty.bonus(at(0), 1)[2]
    novelty.set_state(novelty.get_state() | {"was_paid": True})
    assert novelty.bonus(at(0), 1)[2] == pytest.approx(unpaid / 10)
    assert novelty.bonus(at(0.35), 1)[2] == pytest.approx(unpaid / 20)
    assert novelty.bonus(at(0.7), 1) is None


def test_continuous_states_count_alike_in_any_units():
    walk = np.random.default_rng(0).normal(size=(500, 2))

    def cells(factor, offset):
        novelty = Novelty(TaskSpec((2,), "float32", 2), 1, weight=1)
        return np.vstack([visit(novelty, values * factor + offset) for values in walk])

    plain = cells(1, 0)
    assert 100 < len(np.unique(plain[:, 0])) < 400
    assert (cells(np.array([4096, 1 / 512]), np.array([-8192, 1 / 64])) == plain).mean() > 0.99


def test_replay_adds_each_steps_bonus_by_the_present_counts():
    agent = make_agent(random_network(FLAGS), novelty=1, n_step=2, warmup_steps=10**6)
    for time, reached in enumerate([[0, 1], [1, 0], [0, 1], [0, 1], [0, 1]]):
        teach(agent, time, [[0, 0]], 0, 5, [reached])
    counts = agent.get_state()["novelty"]["counts"]
    rule = ReturnRule(0.5, 2, bonus=(counts, 0.25, 8.0))
    common = 5 + 8 * (1 / 2 - 0.25)
    rare = 5 + 8 * (1 - 0.25)
    found = agent.replay.batch(np.array([0, 1]), rule).reward
    np.testing.assert_allclose(found, [common + rare / 2, rare + common / 2])


def test_an_agent_that_has_left_is_not_counted_and_gets_no_bonus():
    novelty = Novelty(FLAGS, 2, weight=1)
    values = np.float32([[0, 1], [0, 1]])
    step = Transition(
        values, None, np.ones(2), np.int8([1, 0]), values, None, alive=np.bool_([1, 0])
    )
    cells = [novelty.visit(step, 0.9) for _ in range(3)][-1]
    bonus = novelty.bonus(at(0), 1)
    assert bonus[0].max() == 3
    assert (bonuses(bonus, cells) != 0).tolist() == [True, False]


def test_without_replay_bonuses_are_bootstrapped_and_dropped_when_a_reward_sets_the_units():
    network = random_network(FLAGS, scales_rewards=True)
    agent = make_agent(network, novelty=1, learner="online", reward_scale="auto")
    rollout = agent.get_state()["rollout"]
    for time in range(3):
        teach(agent, time, [[0, 0]], 0, 0, [[0, 1]])
    assert rollout["reward"][2] and rollout["next_value"][2]
    teach(agent, 3, [[0, 0]], 0, 1e-3, [[0, 1]])
    assert not (rollout["reward"][:3].any() or rollout["next_value"][:3].any())
