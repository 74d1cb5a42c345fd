"""Munchausen's backup (Vieillard et al. 2020): a soft bootstrap, and a bonus for likely actions."""

import torch
from torch import Tensor

from qsweep.models.config import MUNCHAUSEN_FLOOR, MUNCHAUSEN_TEMPERATURE
from qsweep.models.dqn import DQN
from qsweep.models.objectives.greedy import masked, next_values, take_action
from qsweep.models.operations import Operations
from qsweep.models.task import Batch


def soft_policy(
    q_values: Tensor, mask: Tensor | None, temperature: float, ops: Operations
) -> tuple[Tensor, Tensor]:
    """The softmax policy, and temperature times its log. Both are 0 for a masked action."""
    logits = masked(q_values, mask) / temperature
    scaled_log = ops.log_softmax(logits) * temperature
    return ops.softmax(logits), scaled_log if mask is None else scaled_log.masked_fill(~mask, 0)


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
