"""Q-learning: DQN and its variants, which bootstrap from the greedy policy or a soft form of it."""

import torch
from torch import Tensor

from qsweep.errors import UserError
from qsweep.models.architecture import Architecture
from qsweep.models.batches import Batch
from qsweep.models.config import MUNCHAUSEN_FLOOR, MUNCHAUSEN_TEMPERATURE, AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.objectives import Partial
from qsweep.models.objectives.losses import (
    LOSSES,
    bootstrapped,
    greedy_backup,
    masked,
    next_values,
    regression,
    take_action,
    value_loss,
)
from qsweep.models.operations import Operations


def make_objective(architecture: Architecture, agent: AgentConfig, ops: Operations) -> Partial:
    """Build Q-learning's objective for these params."""
    if agent.learner == "online":
        return Partial(regression, loss=LOSSES[agent.loss])
    if architecture.config.heads > 1:
        return Partial(bootstrapped, double=agent.double, loss=LOSSES[agent.loss])
    backup = Partial(greedy_backup, double=agent.double)
    if agent.munchausen.enabled:
        options = agent.munchausen.model_dump(exclude={"enabled"})
        backup = Partial(munchausen_backup, double=agent.double, **options)
    return value_loss(architecture, agent, ops, backup)


def soft_policy(
    q_values: Tensor, mask: Tensor | None, temperature: float, ops: Operations
) -> tuple[Tensor, Tensor]:
    """The softmax policy, and temperature times its log. Both are 0 for a masked action."""
    logits = masked(q_values, mask) / temperature
    scaled_log = ops.log_softmax(logits) * temperature
    policy = ops.softmax(logits)
    if mask is not None:
        scaled_log = scaled_log.masked_fill(~mask, 0)
    return policy, scaled_log


@torch.no_grad()
def munchausen_backup(
    online: DQN,
    target: DQN,
    batch: Batch[Tensor],
    alpha: float,
    temperature: float | None,
    floor: float | None,
    double: bool = False,
) -> tuple[Tensor, Tensor]:
    """Munchausen (Vieillard et al. 2020): a soft bootstrap, and a bonus for likely actions.

    Args:
        alpha: The scale of the log-policy bonus.
        temperature: The softmax policy's temperature in the task's units, or None for the default.
        floor: The lowest temperature * log-policy in the task's units, or None for the default.
        double: Whether the online network's Q-values give the next policy.
    """
    if online.architecture.task.branches:
        raise UserError("munchausen_backup needs a joint action. Raise env.max_joint_actions.")
    ops = online.ops
    temperature = online.scaling.scaled(temperature, MUNCHAUSEN_TEMPERATURE)
    floor = online.scaling.scaled(floor, MUNCHAUSEN_FLOOR)
    _, scaled_log = soft_policy(target(batch.observation), batch.mask, temperature, ops)
    bonus = alpha * take_action(scaled_log, batch.action).clamp_min(floor)

    distributions, q_values = next_values(online, target, batch, double)
    policy, next_scaled_log = soft_policy(q_values, batch.next_mask, temperature, ops)
    entropy = -ops.sum(policy * next_scaled_log)
    mixture = ops.sum(policy[:, None] * distributions.mT)
    return batch.reward + bonus + batch.discount * entropy, mixture
