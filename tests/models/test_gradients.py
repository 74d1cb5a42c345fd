"""The written-out backward passes against autograd on the papers' own formulas."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from qsweep.models.learners.objective import loss_function, write_gradients
from qsweep.models.settings import AgentSettings
from qsweep.models.task import Task
from tests.models.builders import blank_gradients, leaves, member_stream, random_network

MEMBERS, STEPS, AGENTS, ACTIONS, FEATURES, STATE = 2, 6, 3, 4, 5, 7


def dense(weights, name, values, layer_norm=False, noise=None):
    layers = sum(key.startswith(name) and key.endswith(".weight") for key in weights)
    for index in range(layers):
        weight, bias = weights[f"{name}.{index}.weight"], weights[f"{name}.{index}.bias"]
        if noise:
            normal = (torch.tensor(noise.standard_normal(n, np.float32)) for n in weight.T.shape)
            inward, outward = (x.sign() * x.abs().sqrt() for x in normal)
            weight = weight + weights[f"{name}.{index}.weight_sigma"] * outward.outer(inward)
            bias = bias + weights[f"{name}.{index}.bias_sigma"] * outward
        values = functional.linear(values, weight, bias)
        if index < layers - 1:
            values = functional.layer_norm(values, bias.shape) if layer_norm else values
            values = values.relu()
    return values


def qmix(weights, values, state):
    first, bias, second, baseline = dense(weights, "mixer", state).split(
        [AGENTS * 32, 32, 32, 1], 1
    )
    hidden = functional.elu(
        torch.einsum("sa,sah->sh", values, first.abs().view(STEPS, AGENTS, 32)) + bias
    )
    return (hidden * second.abs()).sum(1, keepdim=True) + baseline


def row_losses(distribution, prediction, target):
    if distribution == "c51":
        return functional.cross_entropy(prediction, target, reduction="none")
    if distribution == "none":
        return functional.huber_loss(prediction, target, reduction="none")[:, 0]
    count = prediction.shape[1]
    gap = target[:, None, :] - prediction[:, :, None]
    level = (2 * torch.arange(count)[:, None] + 1) / (2 * count)
    huber = torch.where(gap.abs() <= 1, gap**2 / 2, gap.abs() - 0.5)
    return ((level - (gap < 0).float()).abs() * huber).mean(2).sum(1)


@pytest.mark.parametrize("uneven", [False, True], ids=["even", "weighted, with agents gone"])
@pytest.mark.parametrize(
    ("mixer", "model"),
    [
        ("independent", {}),
        ("independent", {"noisy": True}),
        ("independent", {"distribution": "c51"}),
        ("independent", {"distribution": "quantile"}),
        ("independent", {"distribution": "quantile", "dueling": True}),
        ("independent", {"distribution": "c51", "dueling": True, "noisy": True}),
        ("vdn", {"layer_norm": True}),
        ("qmix", {}),
        ("qmix", {"layer_norm": True, "dueling": True, "noisy": True}),
    ],
    ids=str,
)
def test_gradients_equal_autograd(mixer, model, uneven):
    task = Task((FEATURES,), "float32", ACTIONS, AGENTS, state_size=STATE)
    network = random_network(task, MEMBERS, mixer, hidden=(16, 9), atoms=5, **model)
    settings, atoms = network.architecture.settings, network.architecture.atoms
    if settings.noisy:
        network.dense.draw_noise([member_stream(member) for member in range(MEMBERS)])
    luck, rows = torch.Generator().manual_seed(0), STEPS * AGENTS
    scored = rows if mixer == "independent" else STEPS
    observation = torch.randn(MEMBERS, rows, FEATURES, generator=luck)
    state = torch.randn(MEMBERS, STEPS, STATE, generator=luck)
    action = torch.randint(ACTIONS, (MEMBERS, rows), generator=luck)
    target = 2 * torch.randn(MEMBERS, scored, atoms, generator=luck)
    if settings.distribution == "c51":
        target = target.softmax(2)
    weight = torch.rand(MEMBERS, scored, generator=luck) if uneven else None
    alive = torch.rand(MEMBERS, rows, generator=luck) < 0.7 if uneven else None

    gradients = blank_gradients(network)
    loss_of = loss_function(network, AgentSettings())
    loss = write_gradients(
        network, loss_of, gradients, observation, action, target, weight, alive, state
    )

    for member in range(MEMBERS):
        weights = leaves(network, member)
        noise = member_stream(member) if settings.noisy else None
        out = dense(weights, "dense", observation[member], settings.layer_norm, noise)
        out = out.view(rows, -1, atoms)
        if settings.dueling:
            out = out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdim=True)
        chosen = out[range(rows), action[member]]
        present = alive[member] if uneven else torch.ones(rows)
        if mixer == "independent":
            losses = row_losses(settings.distribution, chosen, target[member]) * present
        else:
            values = (chosen[:, 0] * present).view(STEPS, AGENTS)
            team = values.sum(1, True) if mixer == "vdn" else qmix(weights, values, state[member])
            losses = row_losses("none", team, target[member])
        (losses * weight[member] if uneven else losses).mean().backward()
        torch.testing.assert_close(loss.value[member, :, 0], losses)
        for name, tensor in weights.items():
            torch.testing.assert_close(gradients[name][member], tensor.grad, atol=1e-5, rtol=1e-4)
