"""The GRU against PyTorch's own, and replayed sequences against the episodes that were played."""

import numpy as np
import pytest
import torch

from qsweep.errors import UserError
from qsweep.models.actor import Actor
from qsweep.models.batches import History, TaskSpec, Transition
from qsweep.models.kernels.portable_operations import PORTABLE
from qsweep.models.operations import TORCH as TORCH_OPERATIONS
from qsweep.models.replay.returns import ReturnRule
from qsweep.models.schedules import Clock
from tests.models.builders import KERNELS, TORCH, gradients_of, make_agent, random_network

OPERATIONS = pytest.mark.parametrize("ops", [PORTABLE, TORCH_OPERATIONS], ids=["kernels", "torch"])
SMALL = {"recurrent": "gru", "recurrent_width": 5, "hidden": (6, 7)}


@OPERATIONS
def test_one_unit_by_hand(ops):
    """The reset gate is 1/2 and the update gate 3/4. The memory of 0.8 adds 2 * 0.8 + 0.4."""
    terms = torch.tensor([[[0, np.log(3), np.arctanh(0.4) - 1]]] * 2, dtype=torch.float32)
    weight, bias = torch.tensor([[0.0], [0], [2]]), torch.tensor([0, 0, 0.4])
    memories = ops.gru(terms, torch.tensor([[False], [True]]), torch.tensor([[0.8]]), weight, bias)
    after_a_start = np.tanh(np.arctanh(0.4) - 1 + 0.2) / 4
    assert memories.flatten().tolist() == pytest.approx([0.6 + 0.1, after_a_start], abs=1e-6)


@OPERATIONS
@pytest.mark.parametrize(("times", "tracks", "width"), [(1, 1, 1), (7, 3, 19), (3, 13, 70)])
def test_values_and_gradients_equal_those_of_pytorchs_cell(ops, times, tracks, width):
    torch.manual_seed(0)
    cell = torch.nn.GRUCell(4, width)
    inputs, starts = 3 * torch.randn(times, tracks, 4), torch.rand(times, tracks) < 0.3
    memory = first = torch.randn(tracks, width, requires_grad=True)
    expected = torch.stack(
        [
            memory := cell(x, memory * ~start[:, None])
            for x, start in zip(inputs, starts, strict=True)
        ]
    )
    terms = inputs @ cell.weight_ih.T + cell.bias_ih
    found = ops.gru(terms, starts, first, cell.weight_hh, cell.bias_hh)
    slopes, leaves = torch.randn_like(found), [first, *cell.parameters()]
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    gradients = [torch.autograd.grad(one, leaves, slopes) for one in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def play(agent, steps, envs, agents=1):
    """Random episodes. By [step, row], the Q-values that the network had before and after each."""
    luck, rows, witness = (
        np.random.default_rng(1),
        envs * agents,
        Actor(agent.network, envs * agents),
    )
    seen, before, after = luck.standard_normal((rows, 3), np.float32), [], []
    for step in range(steps):
        hidden_state = witness.hidden_state
        following, done = luck.standard_normal((rows, 3), np.float32), luck.random(envs) < 0.25
        before.append(witness.step(seen))
        after.append(witness.look(following)[0])
        witness.start_episodes(done)
        rest = (np.zeros(rows, np.int64), np.ones(rows), np.ones(rows, np.int8), following, done)
        agent.observe(Transition(seen, *rest, hidden_state=hidden_state), Clock(step, 0.0, None))
        fresh = luck.standard_normal((rows, 3), np.float32)
        seen = np.where(done.repeat(agents)[:, None], fresh, following)
    return np.array(before), np.array(after)


def value(network, history):
    parts = (torch.as_tensor(one) if isinstance(one, np.ndarray) else one for one in history)
    return network(History._make(parts)).detach().numpy()


@pytest.mark.parametrize("backend", [KERNELS, TORCH], ids=["kernels", "torch"])
@pytest.mark.parametrize(("agents", "n_step", "burn_in"), [(1, 1, 0), (1, 3, 2), (2, 4, 1)])
def test_a_replayed_step_has_the_values_that_it_had_in_play(backend, agents, n_step, burn_in):
    """The ring of 10 times has wrapped, and every stored step ends one of the sequences."""
    network = random_network(TaskSpec((3,), "float32", 2, agents), backend, **SMALL)
    agent = make_agent(network, envs=3, n_step=n_step, replay_steps=30)
    before, after = (one.reshape(27, 3, agents, 2) for one in play(agent, 27, 3, agents))
    slots, batch = agent.replay.sequences(
        agent.replay.stored_slots(), 4, burn_in, ReturnRule(0.99, n_step)
    )
    time, env = 17 + (slots // 3 - 17) % 10, slots % 3
    assert (time.min(), time.max()) == (17 + burn_in, 26)
    reach = batch.reward.round().astype(int)[::agents] - 1  # Each step pays 1, and gamma is 0.99.
    assert reach.max() == n_step - 1
    for history, expected in (
        (batch.observation, before[time, env]),
        (batch.next_observation, after[time + reach, env]),
    ):
        np.testing.assert_allclose(value(network, history), expected.reshape(-1, 2), atol=1e-5)
        with torch.no_grad():
            np.testing.assert_allclose(value(network, history), expected.reshape(-1, 2), atol=1e-5)


def test_without_replay_a_rollout_has_the_values_that_it_had_in_play(monkeypatch):
    network, batches = random_network(TaskSpec((3,), "float32", 2), **SMALL), []
    agent = make_agent(network, envs=3, learner="online", gamma=0.99, online={"rollout_steps": 9})
    monkeypatch.setattr(agent.learner, "update", lambda batch, *_: batches.append(batch))
    before, after = play(agent, 9, 3)
    agent.update(Clock(27, 0.0, None))
    order, (batch,) = np.random.default_rng(0).permutation(3), batches
    expected = before[:, order].reshape(-1, 2)
    np.testing.assert_allclose(value(network, batch.observation), expected, atol=1e-5)
    np.testing.assert_allclose(batch.reward, 1 + 0.99 * after[:, order].max(2).ravel(), atol=1e-5)


@pytest.mark.parametrize(("burn_in", "reaches_back"), [(0, True), (1, False)])
def test_no_gradient_flows_into_the_burn_in(burn_in, reaches_back):
    """Only the first of two observations has a first feature."""
    network = random_network(TaskSpec((2,), "float32", 2), **SMALL)
    tracks, starts, place = torch.eye(2)[:, None], torch.zeros(2, 1, dtype=bool), [1 - burn_in]
    history = History(tracks[1], tracks, starts, torch.zeros(1, 5), torch.tensor(place), burn_in)
    gradient = gradients_of(network, lambda: network(history).sum())["embedding.0.weight"]
    assert (gradient[:, 0].any(), gradient[:, 1].any()) == (reaches_back, True)


LEARNING = {
    "replay": ({"layer_norm": True, "dueling": True}, {"n_step": 3, "burn_in": 2}),
    "no burn-in": ({"hidden": (64,), "recurrent_width": 19}, {"burn_in": 0, "double": True}),
    "rainbow": (
        {"noisy": True, "distribution": "c51", "dueling": True, "dueling_hidden": 4},
        {"burn_in": 1, "prioritized": {"enabled": True}, "double": True},
    ),
    "team": ({}, {"burn_in": 1, "mixer": "vdn"}),
    "online": ({}, {"learner": "online", "online": {"rollout_steps": 12}}),
}


@pytest.mark.parametrize("name", LEARNING)
def test_the_fused_kernels_learn_as_autograd_does(name):
    model, options = LEARNING[name]
    agents = 2 if name == "team" else 1
    states = []
    for backend in (KERNELS, TORCH):
        network = random_network(TaskSpec((3,), "float32", 2, agents), backend, **SMALL | model)
        first = network.weights()
        steps = {"warmup_steps": 24, "sequence_length": 4, "batch_size": 8, "updates_per_step": 1}
        agent = make_agent(network, envs=3, optimizer="sgd", learning_rate=0.1, **steps | options)
        play(agent, 12, 3, agents)
        agent.update(Clock(36, 0.0, None))
        assert agent.learner.gradients_by == ("kernel" if backend is KERNELS else "autograd")
        for key in ("embedding.0.weight", "gru.input.bias", "gru.recurrent.weight"):
            assert abs(network.weights()[key] - first[key]).max() > 2e-5
        states.append([network.weights(), agent.learner.loss_sum])
    torch.testing.assert_close(*states, atol=3e-6, rtol=1e-4)


def test_bare_observations_are_refused():
    with pytest.raises(UserError, match="recurrent"):
        random_network(TaskSpec((2,), "float32", 2), **SMALL)(torch.zeros(1, 2))
