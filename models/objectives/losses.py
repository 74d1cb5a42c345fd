"""The value losses. Each is plain PyTorch, and gives one loss for each row of a batch.

By default the kernels do this arithmetic, and these functions are its definition. Where
`kernel_for`, in `models/kernels/fused_learner.py`, finds a kernel for the objective,
`models/backend.py` builds a learner that runs the kernel and does not call the function. An edit or
a breakpoint here then has no effect on the update, unless you set `train.backend: torch`.
"""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from qsweep.models.architecture import Architecture
from qsweep.models.batches import Batch
from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.heads import CategoricalHead
from qsweep.models.mixers import QMIX
from qsweep.models.objectives import Partial, WithTarget
from qsweep.models.operations import Operations

Loss = Callable[[Tensor], Tensor]
"""Turns each difference between a prediction and its target into a loss."""
Backup = Callable[[DQN, DQN, Batch[Tensor]], tuple[Tensor, Tensor]]
"""Gives each row's reward, and the [row, atom] distribution of the return that follows it."""


def squared(error: Tensor) -> Tensor:
    """The squared error."""
    return error * error


def huber(error: Tensor) -> Tensor:
    """The Huber loss, which is half the square up to an error of 1, and linear beyond it."""
    slope = error.detach().clamp(-1, 1)
    return slope * (error - slope / 2)


LOSSES: dict[str, Loss] = {"huber": huber, "mse": squared}


def masked(q_values: Tensor, mask: Tensor | None) -> Tensor:
    """The Q-values, with minus infinity for each action that the mask forbids."""
    return q_values if mask is None else q_values.masked_fill(~mask, -torch.inf)


def take_action(values: Tensor, action: Tensor) -> Tensor:
    """Each row's entry for its action, from [row, action] or [row, action, atom] values.

    For a factored action, which is [row, branch], that is the mean of its branches' entries.
    """
    atoms = values.shape[2:]
    unit_axes = [1] * len(atoms)
    index = action.view(len(action), -1, *unit_axes).expand(-1, -1, *atoms)
    return _mean_of_branches(values.gather(1, index))


def _mean_of_branches(values: Tensor) -> Tensor:
    """The mean over axis 1. Adding the branches one by one gives the same bits on every CPU."""
    if values.shape[1] == 1:
        return values.squeeze(1)
    return reduce(torch.add, values.unbind(1)) / values.shape[1]


def best_action(network: DQN, q_values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Each row's best allowed action. A factored one takes the best output of each branch."""
    task = network.architecture.task
    q_values = masked(q_values, mask)
    if not task.branches:
        return q_values.argmax(1)
    branches = zip(q_values.split(task.branches, 1), task.edges.tolist(), strict=False)
    return torch.stack([branch.argmax(1) + first for branch, first in branches], 1)


def next_values(
    online: DQN, target: DQN, batch: Batch[Tensor], double: bool
) -> tuple[Tensor, Tensor]:
    """The target network's [row, action, atom] next values, and the Q-values to choose one by.

    In Double Q-learning (van Hasselt et al. 2016), the online network chooses.
    """
    distributions = target.distribution(batch.next_observation)
    if double:
        return distributions, online(batch.next_observation)
    return distributions, target.head.expectation(distributions)


@torch.no_grad()
def greedy_backup(
    online: DQN, target: DQN, batch: Batch[Tensor], double: bool = False
) -> tuple[Tensor, Tensor]:
    """Q-learning's backup, which bootstraps from the best allowed action of the next state."""
    distributions, q_values = next_values(online, target, batch, double)
    return batch.reward, take_action(distributions, best_action(online, q_values, batch.next_mask))


def td(
    online: DQN,
    target: DQN,
    batch: Batch[Tensor],
    backup: Backup = greedy_backup,
    loss: Loss = huber,
) -> tuple[Tensor, dict[str, Tensor]]:
    """DQN (Mnih et al. 2015): regress Q(s, a) on the reward plus the discounted future."""
    reward, future = backup(online, target, batch)
    td_target = reward + batch.discount * future[:, 0]
    td_error = take_action(online(batch.observation), batch.action) - td_target
    return loss(td_error), {"td_error": td_error}


def regression(
    online: DQN, target: DQN, batch: Batch[Tensor], loss: Loss = huber
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss without replay: regress Q(s, a) on returns that were computed beforehand."""
    td_error = take_action(online(batch.observation), batch.action) - batch.reward
    return loss(td_error), {"td_error": td_error}


def team_td(
    online: DQN,
    target: DQN,
    batch: Batch[Tensor],
    backup: Backup = greedy_backup,
    loss: Loss = huber,
    mixer: WithTarget | None = None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """DQN's loss on a team's value, with one loss a step.

    That value is the agents' sum (VDN, Sunehag et al. 2018), or what a `mixer` makes of theirs.
    """
    by_agent = (-1, online.architecture.task.agents)
    ops = online.ops
    with torch.no_grad():
        reward, future = backup(online, target, batch)
        discount = batch.discount.view(by_agent)
        # An agent that has terminated adds nothing to its team's future.
        future = future.view(by_agent) * (discount > 0)
        team_future = mixer.target(future, batch.next_state) if mixer else ops.sum(future)
        td_target = ops.mean(reward.view(by_agent)) + discount.amax(1) * team_future
    values = take_action(online(batch.observation), batch.action)
    if batch.alive is not None:
        values = values * batch.alive
    values = values.view(by_agent)
    team_value = mixer.online(values, batch.state) if mixer else ops.sum(values)
    td_error = team_value - td_target
    return loss(td_error), {"td_error": td_error}


def bootstrapped(
    online: DQN, target: DQN, batch: Batch[Tensor], double: bool = False, loss: Loss = huber
) -> tuple[Tensor, dict[str, Tensor]]:
    """Bootstrapped DQN (Osband et al. 2016): each head learns from its own targets and steps."""
    assert batch.head_mask is not None
    with torch.no_grad():
        future = target.distribution(batch.next_observation)
        chooser = online.distribution(batch.next_observation) if double else future
        allowed = None if batch.next_mask is None else batch.next_mask[..., None]
        picked = best_action(online, chooser, allowed).view(len(future), -1, future.shape[2])
        best = _mean_of_branches(future.gather(1, picked))
        td_target = batch.reward[:, None] + batch.discount[:, None] * best
    errors = take_action(online.distribution(batch.observation), batch.action) - td_target
    errors = errors * batch.head_mask
    ops = online.ops
    return ops.mean(loss(errors)), {"td_error": ops.mean(errors.detach().abs())}


def conservative_penalty(online: DQN, batch: Batch[Tensor]) -> Tensor:
    """CQL (Kumar et al. 2020): how far the log-sum-exp of the allowed Q-values is above Q(s, a).

    It lowers the values of the actions that were not taken. A factored action has the mean of its
    branches' penalties.
    """
    task = online.architecture.task
    q_values = masked(online(batch.observation), batch.mask)
    branches = q_values.split(task.branches or task.actions, 1)
    log_policy = torch.cat([online.ops.log_softmax(branch) for branch in branches], 1)
    return -take_action(log_policy, batch.action)


def project(atoms: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Share each atom's probability between its two neighbours in the evenly spaced `support`.

    Args:
        atoms: The [row, atom] returns, which may lie between or beyond those of the support.
        probabilities: The [row, atom] probability of each of those returns.
        support: The returns to project onto, in rising order.
    """
    last = len(support) - 1
    position = ((atoms - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    # The NaN of a diverged run must reach its loss, but not an index.
    below = position.nan_to_num().floor().clamp_max(last - 1)
    upper_share = probabilities * (position - below)
    projected = torch.zeros_like(probabilities)
    index = below.long()
    projected.scatter_add_(-1, index, probabilities - upper_share)
    return projected.scatter_add_(-1, index + 1, upper_share)


def c51(online: DQN, target: DQN, batch: Batch[Tensor], backup: Backup = greedy_backup) -> Tensor:
    """C51 (Bellemare et al. 2017): cross-entropy to the shifted distribution of the next return."""
    assert isinstance(target.head, CategoricalHead)
    ops = online.ops
    support = target.head.support
    reward, probabilities = backup(online, target, batch)
    shifted_atoms = reward[:, None] + batch.discount[:, None] * support
    projected = project(shifted_atoms, probabilities, support)
    logits = take_action(online.outputs(batch.observation), batch.action)
    return -ops.sum(projected * ops.log_softmax(logits))


def quantile_huber(quantiles: Tensor, levels: Tensor, samples: Tensor, ops: Operations) -> Tensor:
    """The quantile Huber loss, summed over the quantiles and averaged over the samples.

    Args:
        quantiles: The predicted [row, level] quantiles.
        levels: The level of each quantile, between 0 and 1.
        samples: The [row, sample] returns to regress on.
        ops: The operations to compute with.
    """
    errors = ops.repeat(quantiles, samples.shape[1]) - samples[:, None]
    # An overestimate weighs 1 - level and an underestimate weighs level.
    weights = errors.detach().sign().mul_(0.5 - levels[:, None]).add_(0.5)
    return ops.sum(ops.mean(weights * huber(errors)))


def quantile_regression(
    online: DQN, target: DQN, batch: Batch[Tensor], backup: Backup = greedy_backup
) -> Tensor:
    """QR-DQN (Dabney et al. 2018): the quantile Huber loss to samples of the next return."""
    reward, future = backup(online, target, batch)
    samples = reward[:, None] + batch.discount[:, None] * future
    quantiles = take_action(online.outputs(batch.observation), batch.action)
    count = quantiles.shape[1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    return quantile_huber(quantiles, levels, samples, online.ops)


def iqn(online: DQN, target: DQN, batch: Batch[Tensor], backup: Backup = greedy_backup) -> Tensor:
    """IQN (Dabney et al. 2018): the quantile Huber loss, at levels drawn for each update."""
    assert online.levels is not None
    reward, future = backup(online, target, batch)
    samples = reward[:, None] + batch.discount[:, None] * future
    levels = online.levels.draw()
    quantiles = take_action(online.outputs(batch.observation, levels), batch.action)
    return quantile_huber(quantiles, levels, samples, online.ops)


DISTRIBUTIONAL = {"c51": c51, "quantile": quantile_regression, "iqn": iqn}


def value_loss(
    architecture: Architecture, agent: AgentConfig, ops: Operations, backup: Backup
) -> Partial:
    """The loss that fits this backup, for any `model.distribution` and `agent.mixer`."""
    if distributional := DISTRIBUTIONAL.get(architecture.config.distribution):
        return Partial(distributional, backup=backup)
    options = {"backup": backup, "loss": LOSSES[agent.loss]}
    if agent.mixer == "qmix":
        mixer = WithTarget(QMIX(architecture.task, ops), QMIX(architecture.task, ops))
        return Partial(team_td, **options, mixer=mixer)
    return Partial(td if agent.mixer == "independent" else team_td, **options)
