"""`model.history`: its memory, its inputs, and replay's way to store it."""

import numpy as np
import pytest
import torch

from qsweep.models.actor import Actor
from qsweep.models.batches import TaskSpec
from qsweep.models.history_kernels import centred
from qsweep.models.q_function import QFunction
from qsweep.models.replay.returns import ReturnRule
from qsweep.models.running_statistics import add_observation
from qsweep.observation import Observation
from tests.models.builders import make_agent, random_network, teach

# The first value has units, the second is a flag, and the third is not remembered.
TASK = TaskSpec((3,), "float32", 2, standardised=((0, 1),), remembered=((0, 2),))
STEPS = [([10, 1, 7], 0), ([20, 0, 7], 1), ([40, 1, 7], 1)]


def actor_after(steps):
    actor = Actor(random_network(TASK, history=2), 1)
    for observation, action in steps:
        actor.record(np.float32([observation]), np.array([action]))
    return actor


def test_the_memory_holds_the_last_steps_and_two_fading_sums():
    expected = [
        [40, 1, 0, 1],
        [20, 0, 0, 1],
        [40 + 18 + 8.1, 1.81, 0.81, 1.9],
        [40 + 19.8 + 9.801, 1.9801, 0.9801, 1.99],
    ]
    np.testing.assert_allclose(actor_after(STEPS).hidden_state.reshape(4, 4), expected, rtol=1e-6)


def test_an_episode_starts_with_an_empty_memory():
    actor = actor_after(STEPS)
    actor.start_episodes(np.array([True]))
    assert not actor.hidden_state.any()


def test_a_step_is_relative_to_the_present_and_a_sum_to_the_mean():
    layout = random_network(TASK, history=2).scaling.layout
    memory = actor_after(STEPS[:1]).hidden_state
    found = centred(layout, memory, np.float32([[13, 0, 7]]), np.array([4.0, 0.5, 0]))
    expected = [[-3, 1, 1, 0], [0, 0, 0, 0], *[[6, 1, 1, 0]] * 2]
    np.testing.assert_array_equal(found.reshape(4, 4), expected)


def test_the_shipped_module_remembers_and_values_as_the_kernels_do():
    network = random_network(TASK, history=2)
    generator = np.random.default_rng(0)
    observations = np.float32(generator.normal(500, 2, (9, 4, 3)))
    actions = generator.integers(2, size=(9, 4, 1))
    actor = Actor(network, 4)
    for values, action in zip(observations, actions, strict=True):
        add_observation(Observation(values), actor.hidden_state, network.scaling)
        actor.record(values, action)

    module = QFunction(network)
    actor = Actor(network, 4)
    memory = torch.zeros(4, 16)
    for values, action in zip(observations, actions, strict=True):
        with torch.no_grad():
            q_values, _ = module.step(torch.from_numpy(values), memory)
        np.testing.assert_allclose(q_values, actor.step(values), atol=1e-4)
        memory = module.remember(torch.from_numpy(values), memory, torch.from_numpy(action))
        actor.record(values, action)
        np.testing.assert_allclose(memory, actor.hidden_state, rtol=1e-6)


@pytest.mark.parametrize("n_step", [1, 3])
def test_replay_rebuilds_each_memory_across_episodes_and_round_its_ring(n_step):
    network = random_network(TASK, history=4)
    agent = make_agent(network, envs=2, replay_steps=20, n_step=n_step, warmup_steps=10**6)
    actor = Actor(network, 2)
    generator = np.random.default_rng(1)
    before = {}
    after = {}
    for time in range(37):
        # Each observation is told from all others by its first value.
        values = np.float32([[2 * time + env, time % 2, 0] for env in range(2)])
        actions = generator.integers(2, size=2)
        done = generator.random(2) < 0.15
        memory = actor.hidden_state
        actor.record(values, actions)
        teach(agent, time, values, actions, 0, values, done=done, hidden_state=memory)
        before |= dict(zip(values[:, 0], memory, strict=True))
        after |= dict(zip(values[:, 0], actor.hidden_state, strict=True))
        actor.start_episodes(done)

    batch = agent.replay.batch(agent.replay.stored_slots(), ReturnRule(0.9, n_step))
    assert len(batch.action) == 20
    np.testing.assert_array_equal(batch.memory, [before[key] for key in batch.observation[:, 0]])
    expected = [after[key] for key in batch.next_observation[:, 0]]
    np.testing.assert_array_equal(batch.next_memory, expected)


def test_what_replay_stores_of_a_step_does_not_grow_with_the_history():
    def stored(steps):
        columns = make_agent(random_network(TASK, history=steps)).replay.get_state()["columns"]
        return sum(ring.array[0].nbytes for ring in columns.values())

    assert stored(32) == stored(1)
