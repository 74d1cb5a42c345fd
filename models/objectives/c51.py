"""C51 (Bellemare et al. 2017): cross-entropy to the shifted distribution of the next return."""

import torch
from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.heads import CategoricalHead
from qsweep.models.objectives.greedy import Backup, greedy_backup, take_action
from qsweep.models.task import Batch


def project(atoms: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Share each atom's probability between its two neighbours in the evenly spaced `support`."""
    last = len(support) - 1
    position = ((atoms - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    # The NaN of a diverged run must reach its loss, but not an index.
    below = position.nan_to_num().floor().clamp_max(last - 1)
    upper_share = probabilities * (position - below)
    projected, index = torch.zeros_like(probabilities), below.long()
    projected.scatter_add_(-1, index, probabilities - upper_share)
    return projected.scatter_add_(-1, index + 1, upper_share)


def c51(online: DQN, target: DQN, batch: Batch[Tensor], backup: Backup = greedy_backup) -> Tensor:
    assert isinstance(target.head, CategoricalHead)
    ops, support = online.ops, target.head.support
    reward, probabilities = backup(online, target, batch)
    wanted = project(reward[:, None] + batch.discount[:, None] * support, probabilities, support)
    logits = take_action(online.outputs(batch.observation), batch.action)
    return -ops.sum(wanted * ops.log_softmax(logits))
