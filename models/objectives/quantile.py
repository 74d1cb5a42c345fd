"""QR-DQN (Dabney et al. 2018): the quantile Huber loss to samples of the next return."""

import torch
from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.objectives.greedy import Backup, greedy_backup, take_action
from qsweep.models.objectives.losses import huber
from qsweep.models.operations import Operations
from qsweep.models.task import Batch


def quantile_huber(quantiles: Tensor, levels: Tensor, samples: Tensor, ops: Operations) -> Tensor:
    """Summed over the [row, level] quantiles, and averaged over the [row, sample] targets."""
    errors = ops.repeat(quantiles, samples.shape[1]) - samples[:, None]
    # An overestimate weighs 1 - level and an underestimate weighs level.
    weights = errors.detach().sign().mul_(0.5 - levels[:, None]).add_(0.5)
    return ops.sum(ops.mean(weights * huber(errors)))


def quantile_regression(
    online: DQN, target: DQN, batch: Batch[Tensor], backup: Backup = greedy_backup
) -> Tensor:
    reward, future = backup(online, target, batch)
    samples = reward[:, None] + batch.discount[:, None] * future
    quantiles = take_action(online.outputs(batch.observation), batch.action)
    count = quantiles.shape[1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    return quantile_huber(quantiles, levels, samples, online.ops)
