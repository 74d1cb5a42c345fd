"""The running statistics, against NumPy and hand-worked returns."""

import numpy as np
import pytest

from qsweep.models.actor import Actor
from qsweep.models.architecture import Architecture
from qsweep.models.batches import TaskSpec, Transition
from qsweep.models.config import ModelConfig
from qsweep.models.inputs import standardised
from qsweep.models.running_statistics import add_observation
from qsweep.models.schedules import Clock
from qsweep.observation import Observation
from tests.models.builders import KERNELS, TORCH, make_agent


def start(width=1, spans=None, backend=KERNELS, gamma=0.9, **model):
    task = TaskSpec((width,), "float32", 3, standardised=spans or ((0, width),))
    architecture = Architecture(ModelConfig(**model), task, scales_rewards=True)
    network = backend.make_network(architecture).initialise(np.random.default_rng(0))
    agent = make_agent(network, reward_scale="auto", gamma=gamma, warmup_steps=10**6)
    return agent.learner, agent


def scale_of(values, spans=None):
    learner, _ = start(values.shape[1], spans)
    for rows in np.array_split(values, len(values) // 7):
        add_observation(Observation(rows), rows[:, :0], learner.online.scaling)
    return learner.online.scaling.observations


def pay(agent, *steps):
    """Each step is its reward, and what the value after it counts."""
    seen, zero = np.zeros((1, 1), np.float32), np.zeros(1, np.int64)
    for reward, bootstrap in steps:
        step = Transition(seen, zero, np.float64([reward]), np.int8([bootstrap]), seen, zero > 0)
        agent.observe(step, Clock(0, 0.0, None))


def test_values_of_any_size_and_offset_get_numpys_mean_and_deviation():
    values = np.random.default_rng(0).normal([0, 1.7e9, -1e-9], [1e12, 0.5, 1e-11], (500, 3))
    expected = (values - values.mean(0)) / values.std(0)
    np.testing.assert_allclose(standardised(values, scale_of(values)), expected, atol=1e-4)


def test_flags_and_values_outside_the_spans_stay_and_a_constant_is_hidden():
    luck = np.random.default_rng(0)
    values = np.float32([luck.random(300) < 0.02, np.full(300, 1e5), luck.random(300) * 255]).T
    values = np.ascontiguousarray(values)
    scale = scale_of(values, ((0, 2),))
    values[-1, 1] = 7
    np.testing.assert_array_equal(standardised(values, scale), values * np.float32([1, 0, 1]))


def test_one_glitch_barely_moves_the_scale_but_a_lasting_change_does():
    usual = np.random.default_rng(0).normal(size=(100_000, 1))
    assert scale_of(np.vstack([usual, [[1e12]]])).factor == pytest.approx(1, abs=0.06)
    changed = np.vstack([usual, 1e6 * usual[:2000]])
    assert 1 / scale_of(changed).factor == pytest.approx(changed.std(), rel=0.1)


def test_agents_that_have_left_do_not_count():
    learner, _ = start()
    observation = Observation(np.float32([[2], [99], [4]]), alive=np.bool_([1, 0, 1]))
    add_observation(observation, np.zeros((3, 0)), learner.online.scaling)
    assert learner.online.scaling.observations.centre == 3


def test_a_rare_reward_is_scaled_by_its_size_and_steady_ones_by_their_return():
    learner, agent = start()
    pay(agent, *[(0, 1)] * 500, (-600, 0))
    assert learner.online.scaling.reward_factor == 3 / 600
    learner, agent = start()
    pay(agent, *[(2, 1)] * 500)
    assert 3 / 20 <= learner.online.scaling.reward_factor < 1.25 * 3 / 19.6


@pytest.mark.parametrize("backend", [KERNELS, TORCH], ids=["kernels", "torch"])
@pytest.mark.parametrize(
    "model",
    [
        {},
        {"dueling": False},
        {"dueling_hidden": 5, "noisy": True},
        {"distribution": "iqn"},
        {"heads": 3, "prior_scale": 2},
        {"distribution": "c51", "value_min": -5, "value_max": 40},
    ],
    ids=str,
)
def test_a_late_large_reward_changes_the_scale_and_no_q_value(backend, model):
    learner, agent = start(backend=backend, **model)
    actors = [Actor(network, 2) for network in (learner.online, learner.target)]
    learner.online.noise.generator = learner.target.noise.generator = None
    pay(agent, (1, 0))
    before = actors[0].step(seen := np.float32([[0.5], [-1]]))
    pay(agent, (1000, 0))
    assert learner.online.scaling.reward_factor == 0.003
    for actor in actors:
        np.testing.assert_allclose(actor.step(seen), before, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("steps", "given", "ends"),
    [
        # The lowest stretch is -8, and the highest is 4 + 4 / 2, which the -8 before it would hide.
        ([(-8, 1), (4, 1), (4, 0), (1, 0)], {}, [-12, 9]),
        ([(0, -1), (2, 0), (0, -1)], {}, [-3, 3]),
        ([(20, 0)], {"value_max": 100}, [0, 100]),
        ([(3, 0)], {"value_min": 50}, [50, 51]),
    ],
    ids=["stretches", "two players", "one end given", "nothing beyond it"],
)
def test_c51_spans_one_and_a_half_times_the_returns_unless_an_end_is_given(steps, given, ends):
    learner, agent = start(distribution="c51", gamma=0.5 if steps[0][1] > 0 else 1, **given)
    pay(agent, *steps)
    for network in (learner.online, learner.target):
        found = network.head.support[[0, -1]] / network.scaling.reward_factor
        assert found.tolist() == pytest.approx(ends)
