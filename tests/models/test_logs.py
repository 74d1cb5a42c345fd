"""Learning from logs, on hand-worked values and against autograd."""

import math

import numpy as np
import pytest
import torch

from qsweep.models.agents import agent_for
from qsweep.models.architecture import Architecture
from qsweep.models.batches import Batch, Log, TaskSpec
from qsweep.models.config import AgentConfig, ModelConfig
from qsweep.models.objectives.losses import conservative_penalty
from qsweep.models.replay.logged import LogReplay
from qsweep.models.replay.returns import ReturnRule
from tests.models.builders import (
    KERNELS,
    PLAIN_AGENT,
    TORCH,
    make_learner,
    random_network,
    table_network,
    teach,
    zero_streams,
)
from tests.models.test_kernels import START, random_batch

# The first episode is truncated, and has its last observation. The second just stops, and the
# third terminates.
LOG = Log(
    observation=np.arange(8, dtype=np.float32)[:, None],
    action=np.array([0, 1, 0, 1, 0, 1, 1, 0]),
    reward=np.array([1.0, 2, 0, 4, 8, 16, 32, 64]),
    terminated=np.arange(8) == 7,
    has_action=np.arange(8) != 2,
    is_last=np.isin(np.arange(8), [2, 5, 7]),
)


def every_step(n_step, **agent):
    replay = LogReplay(LOG, AgentConfig(n_step=n_step, **agent))
    uniform = (np.arange(len(replay)) + 0.5) / len(replay)
    return replay.sample(uniform, ReturnRule(0.5, n_step or 10))


@pytest.mark.parametrize("n_step", [1, None])
def test_a_step_needs_a_successor_or_a_termination(n_step):
    batch = every_step(n_step)
    assert batch.observation.ravel().tolist() == [0, 1, 3, 4, 6, 7]
    assert batch.action.tolist() == [0, 1, 1, 0, 1, 0]
    assert batch.reward.tolist() == [1, 2, 4, 8, 32, 64]
    assert batch.discount.tolist() == [0.5] * 5 + [0]
    assert batch.next_observation.ravel().tolist()[:5] == [1, 2, 4, 5, 7]


def test_a_return_ends_with_its_episode():
    batch = every_step(3)
    assert batch.reward.tolist() == [2, 2, 8, 8, 64, 64]
    assert batch.discount.tolist() == [0.25, 0.5, 0.25, 0.5, 0, 0]
    assert batch.next_observation.ravel().tolist()[:4] == [2, 2, 5, 5]
    assert every_step(3, clip_rewards=True).reward.tolist() == [1.5, 1, 1.5, 1, 1.5, 1]


def test_the_penalty_is_the_log_sum_exp_of_the_allowed_values_above_the_one_taken():
    network = table_network([[0, math.log(3), 50]], TORCH)
    mask = torch.tensor([[True, True, False]] * 2)
    batch = Batch(torch.ones(2, 1), torch.tensor([0, 1]), None, mask=mask)
    assert conservative_penalty(network, batch).tolist() == pytest.approx(np.log([4, 4 / 3]))


def test_a_factored_action_has_the_mean_of_its_branches_penalties():
    network = table_network([[0, math.log(3), 7, 7]], TORCH, {"branches": (2, 2)})
    batch = Batch(torch.ones(1, 1), torch.tensor([[0, 3]]), None)
    assert conservative_penalty(network, batch).item() == pytest.approx(math.log(8) / 2)


@pytest.mark.parametrize("has_masks", [False, True])
@pytest.mark.parametrize(
    ("branches", "model"), [((), {"dueling": True}), ((3, 2, 4), {}), ((), {"distribution": "c51"})]
)
def test_the_kernels_penalise_as_autograd_does(branches, has_masks, model):
    task, found = TaskSpec((5,), "float32", 9, branches=branches), []
    config = AgentConfig(optimizer="sgd", learning_rate=0.1)
    batch = random_batch(task, 15, np.random.default_rng(0), True, has_masks)
    batch = batch._replace(alive=None, weight=None)
    for backend, weight in ((KERNELS, 2), (TORCH, 2), (TORCH, 0)):
        network = random_network(task, backend, **model)
        learner = backend.make_learner(network, config, zero_streams(), has_offline_updates=True)
        learner.conservative_weight = weight
        learner.update(batch, 3, START)
        found.append([learner.get_state()["online"], learner.loss_sum])
        has_kernel = backend is KERNELS and "distribution" not in model
        assert learner.gradients_by == ("kernel" if has_kernel else "autograd")
    torch.testing.assert_close(found[0], found[1], atol=3e-5, rtol=2e-3)
    assert found[1][1] > found[2][1] + 1


def log_agent(log, network=None, **agent):
    network = network or random_network(TaskSpec((1,), "float32", 2))
    config = AgentConfig(**PLAIN_AGENT | {"batch_size": 8, "warmup_steps": 0} | agent)
    return agent_for(make_learner(network, config), config, 1, zero_streams(), 100, log)


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(("steps", "logged_rows"), [(4, 4), (18, 2)])
def test_the_log_has_its_share_of_a_batch_up_to_half(steps, logged_rows, prioritized):
    agent = log_agent(LOG, updates_per_step=2, prioritized={"enabled": prioritized})
    update, seen = agent.learner.update, []
    agent.learner.update = lambda batch, *rest: seen.append(batch) or update(batch, *rest)
    for step in range(1, steps + 1):
        teach(agent, step, [[-1]], 0, 0, [[-1]])
    assert (seen[-1].observation.reshape(2, 8) >= 0).sum(1).tolist() == [logged_rows] * 2
    assert agent.learner.conservative_weight == 0


def test_a_log_gives_the_statistics_that_playing_it_would():
    task = TaskSpec((1,), "float32", 2, standardised=((0, 1),))
    network = KERNELS.make_network(Architecture(ModelConfig(), task, True))
    log_agent(LOG, network.initialise(np.random.default_rng(0)), reward_scale="auto", gamma=0.5)
    scale = network.scaling.observations
    assert (scale.centre.item(), scale.factor.item()) == pytest.approx(
        (3.5, 1 / np.arange(8).std())
    )
    assert network.scaling.reward_factor == pytest.approx(3 / 64)
