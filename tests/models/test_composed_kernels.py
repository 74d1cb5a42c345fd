"""The kernels that do several things in one call, against those things done one by one."""

import numpy as np
import pytest

from qsweep.models.actor import Actor
from qsweep.models.batches import TaskSpec, Transition
from qsweep.models.inputs import network_inputs, scaled
from qsweep.models.kernels import rowwise
from qsweep.models.replay.returns import ReturnRule
from qsweep.models.running_statistics import add_observation
from qsweep.models.schedules import Clock
from qsweep.observation import Observation
from tests.models.builders import make_agent, random_network

ENVS = 3
TASKS = {
    "unscaled": (TaskSpec((3,), "float32", 4), {}),
    "scaled": (TaskSpec((3,), "float32", 4, standardised=((0, 2),)), {}),
    "wide": (TaskSpec((21,), "float64", 4, standardised=((0, 21),)), {}),
    "flags": (TaskSpec((9,), "float32", 4, only_flags=True), {}),
    "factored": (TaskSpec((3,), "float32", 4, branches=(2, 2)), {}),
    "table": (
        TaskSpec((9,), "float32", 4, standardised=((0, 9),), table=((1, 9),)),
        {"torso": "rows"},
    ),
    "history": (
        TaskSpec((3,), "float32", 4, standardised=((0, 3),), remembered=((0, 3),)),
        {"history": 2},
    ),
}


def played(name, **options):
    """An agent and its actor, after so many random steps that the replay has wrapped."""
    task, model = TASKS[name]
    network = random_network(task, scales_rewards=True, layer_norm=True, **model)
    agent = make_agent(network, envs=ENVS, n_step=4, replay_steps=60, **options)
    actor = Actor(network, ENVS)
    luck = np.random.default_rng(0)

    def observations():
        values = 5 + 3 * luck.standard_normal((ENVS, *task.observation_shape))
        return (values > 5 if task.only_flags else values).astype(task.observation_dtype)

    for step in range(33):
        seen = observations()
        action = luck.integers(task.edges[:-1], task.edges[1:], (ENVS, len(task.edges) - 1))
        done = luck.random(ENVS) < 0.2
        transition = Transition(
            observation=seen,
            action=action.reshape(ENVS, *task.action_shape),
            reward=100 * luck.random(ENVS),
            bootstrap=np.int8(~done),
            next_observation=observations(),
            done=done,
            hidden_state=actor.hidden_state,
        )
        add_observation(Observation(seen), actor.hidden_state, network.scaling)
        actor.record(seen, action)
        agent.observe(transition, Clock(step, 0.0, None))
    return agent, actor, observations()


@pytest.mark.parametrize("novelty", [0, 1])
@pytest.mark.parametrize("name", [name for name in TASKS if name != "history"])
def test_a_drawn_batch_is_the_sampled_and_scaled_one(name, novelty):
    agent, _, _ = played(name, novelty=novelty)
    replay = agent.replay
    scaling = agent.network.scaling
    rule = ReturnRule(0.9, 4, 0.5, agent._novelty_bonus(Clock(0, 0.0, None)))
    uniform = np.random.default_rng(1).random(200)
    expected = scaled(replay.batch(replay.sample_slots(uniform), rule), scaling)
    assert agent._draws_by_kernel and scaling.reward_factor != 1
    for column, expected_column in zip(replay.draw(uniform, rule, scaling), expected, strict=True):
        np.testing.assert_array_equal(column, expected_column, strict=True)


@pytest.mark.parametrize("name", TASKS)
def test_the_acting_kernel_gives_the_networks_values_in_the_tasks_units(name):
    agent, actor, seen = played(name)
    network = agent.network
    inputs = network_inputs(seen, actor.hidden_state, network.scaling)
    expected = network.q_values(inputs) / network.scaling.reward_factor
    assert network.acting_kernel
    np.testing.assert_array_equal(actor.look(seen)[0], expected, strict=True)


@pytest.mark.parametrize("width", [1, 15, 16, 17, 64, 70])
def test_a_row_that_ends_within_a_vector_leaves_the_memory_after_it_alone(width):
    memory = np.full((2, 21, width), 7, np.float32)
    sums, rectified = memory[:, :20]
    sums[:] = values = np.random.default_rng(width).standard_normal((20, width))
    rowwise.layer_norm(sums, np.empty((20, 1), np.float32), rectified)
    centred = values - values.mean(1, keepdims=True)
    expected = centred / np.sqrt(values.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(sums, expected, atol=1e-5)
    np.testing.assert_allclose(rectified, expected.clip(0), atol=1e-5)
    assert (memory[:, 20] == 7).all()
