"""From a batch of steps to a network's gradients, for every switch of the DQN family."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from qsweep.models import losses, targets
from qsweep.models.networks.dense import Tape
from qsweep.models.networks.q_network import QNetwork
from qsweep.models.settings import AgentSettings

Fetch = Callable[[str], Tensor | None]
"""Gives a column of the batch, [member, step * agent, ...] (states: [member, step, ...])."""


def _need(fetch: Fetch, name: str) -> Tensor:
    column = fetch(name)
    assert column is not None, name
    return column


def learning_targets(
    online: QNetwork, target: QNetwork, settings: AgentSettings, fetch: Fetch
) -> Tensor:
    """[member, row, atom] values, quantiles or probabilities. A mixer has one row a step."""
    reward, discount = _need(fetch, "return").unsqueeze(2), _need(fetch, "discount").unsqueeze(2)
    following, mask = _need(fetch, "next_observation"), fetch("next_mask")
    is_c51 = online.architecture.settings.distribution == "c51"
    outputs = target.forward(following)
    chooser = online.expectation(online.forward(following) if settings.double else outputs)
    if is_c51:
        outputs = outputs.softmax(-1)
    if settings.munchausen.enabled:
        policy, scaled_log = targets.soft_policy(chooser, mask, settings.munchausen.temperature)
        entropy = -(policy * scaled_log).sum(-1, keepdim=True)
        reward = reward + _munchausen_bonus(target, settings, fetch) + discount * entropy
        future = (policy.unsqueeze(-1) * outputs).sum(2)
    elif settings.double or outputs.shape[-1] > 1:
        future = targets.greedy_choice(outputs, chooser, mask)
    else:
        future = targets.masked(chooser, mask).amax(-1, keepdim=True)
    if is_c51:
        return targets.project(reward + discount * target.support, future, target.support)
    if target.mixer is not None:
        by_agent = (len(reward), -1, target.architecture.task.agents)
        reward, discount = reward.view(by_agent), discount.view(by_agent)
        staying = future.view(by_agent) * (discount > 0)
        future = target.mixer.forward(staying, fetch("next_state")).unsqueeze(2)
        reward, discount = reward.mean(2, keepdim=True), discount.amax(2, keepdim=True)
    return reward + discount * future


def _munchausen_bonus(target: QNetwork, settings: AgentSettings, fetch: Fetch) -> Tensor:
    munchausen = settings.munchausen
    q_values = target.expectation(target.forward(_need(fetch, "observation")))
    _, scaled_log = targets.soft_policy(q_values, fetch("mask"), munchausen.temperature)
    taken = scaled_log.gather(2, _need(fetch, "action").unsqueeze(2))
    return taken.clamp_min(munchausen.floor) * munchausen.alpha


def loss_function(network: QNetwork, settings: AgentSettings) -> Callable[..., losses.Loss]:
    by_distribution = {"c51": losses.cross_entropy, "quantile": losses.quantile_huber}
    plain = losses.squared if settings.loss == "mse" else losses.huber
    return by_distribution.get(network.architecture.settings.distribution, plain)


def write_gradients(
    network: QNetwork,
    loss_of: Callable[..., losses.Loss],
    gradients: Mapping[str, Tensor],
    observation: Tensor,
    action: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    alive: Tensor | None = None,
    state: Tensor | None = None,
) -> losses.Loss:
    """Write the gradients of the mean weighted loss, and return each row's loss."""
    tape: Tape = []
    outputs = network.forward(observation, tape)
    members, rows, _, atoms = outputs.shape
    index = action.view(members, rows, 1, 1).expand(-1, -1, 1, atoms)
    prediction = outputs.gather(2, index).view(members, rows, atoms)
    present = None if alive is None else alive.unsqueeze(2)
    if network.mixer is None:
        loss = loss_of(prediction, target)
        if present is not None:
            loss = losses.Loss(*(part * present for part in loss))
        slope = _weighted_mean_slope(loss, weight)
    else:
        by_agent = (members, -1, network.architecture.task.agents)
        values = (prediction if present is None else prediction * present).view(by_agent)
        loss = loss_of(network.mixer.forward(values, state, tape).unsqueeze(2), target)
        slope = network.mixer.backward(tape, _weighted_mean_slope(loss, weight)[..., 0], gradients)
        slope = slope.expand_as(values).reshape(members, rows, 1)
        if present is not None:
            slope = slope * present
    network.backward(
        tape, torch.zeros_like(outputs).scatter_(2, index, slope.unsqueeze(2)), gradients
    )
    return loss


def _weighted_mean_slope(loss: losses.Loss, weight: Tensor | None) -> Tensor:
    slope = loss.slope / loss.slope.shape[1]
    return slope if weight is None else slope * weight.unsqueeze(2)
