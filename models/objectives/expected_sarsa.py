"""Expected SARSA (van Seijen et al. 2009), which bootstraps from an epsilon-greedy policy."""

import torch
from torch import Tensor

from qsweep.models.architecture import Architecture
from qsweep.models.batches import Batch
from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.objectives import Partial
from qsweep.models.objectives.losses import (
    masked,
    next_values,
    quantile_huber,
    take_action,
    value_loss,
)
from qsweep.models.operations import Operations


def make_objective(architecture: Architecture, agent: AgentConfig, ops: Operations) -> Partial:
    """Build Expected SARSA's objective for these params."""
    options = {"epsilon": agent.sarsa_epsilon, "double": agent.double}
    if architecture.config.distribution in ("quantile", "iqn"):
        return Partial(expected_quantile_loss, **options)
    return value_loss(architecture, agent, ops, Partial(expected_backup, **options))


@torch.no_grad()
def next_policy(
    online: DQN, target: DQN, batch: Batch[Tensor], epsilon: float, double: bool
) -> tuple[Tensor, Tensor]:
    """The [row, action] chance of each next action, and its [row, action, atom] values.

    In self-play these are the values of whoever moves next, so the discount's sign plays no part.

    Args:
        epsilon: The policy's chance of a random allowed action.
        double: Whether the online network picks the greedy action.
    """
    distributions, q_values = next_values(online, target, batch, double)
    allowed = torch.ones_like(q_values) if batch.next_mask is None else batch.next_mask.float()
    best = masked(q_values, batch.next_mask).argmax(1, keepdim=True)
    greedy = torch.zeros_like(q_values).scatter_(1, best, 1 - epsilon)
    return greedy + epsilon * allowed / online.ops.sum(allowed)[:, None], distributions


def expected_backup(
    online: DQN, target: DQN, batch: Batch[Tensor], epsilon: float, double: bool = False
) -> tuple[Tensor, Tensor]:
    """Expected SARSA's backup, which bootstraps from the `next_policy`.

    The future is that policy's mean of the next Q-values, or its mixture of C51's probabilities.
    """
    policy, distributions = next_policy(online, target, batch, epsilon, double)
    return batch.reward, online.ops.sum(policy[:, None] * distributions.mT)


def expected_quantile_loss(
    online: DQN, target: DQN, batch: Batch[Tensor], epsilon: float, double: bool = False
) -> Tensor:
    """The quantile Huber loss to the policy's mixture of the next returns, for QR-DQN and IQN.

    A mean of the actions' quantiles would lose the spread between the actions. So this takes the
    mean of the losses to each action's samples, which a `Backup` cannot express.
    """
    ops = online.ops
    policy, future = next_policy(online, target, batch, epsilon, double)
    samples = batch.reward[:, None, None] + batch.discount[:, None, None] * future
    _, actions, count = samples.shape
    if online.levels is None:
        levels = (torch.arange(count, device=samples.device) + 0.5) / count
    else:
        levels = online.levels.draw()
    quantiles = take_action(online.outputs(batch.observation, levels), batch.action)
    for_each_action = ops.repeat(quantiles, actions).mT.flatten(0, 1)
    losses = quantile_huber(for_each_action, levels, samples.flatten(0, 1), ops)
    return ops.sum(policy * losses.view_as(policy))
