"""Q-learning's backup, which bootstraps from the best allowed action of the next state."""

from collections.abc import Callable

import torch
from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.task import Batch

Backup = Callable[[DQN, DQN, Batch[Tensor]], tuple[Tensor, Tensor]]
"""Gives each row's reward, and the [row, atom] distribution of the return that follows it."""


def masked(q_values: Tensor, mask: Tensor | None) -> Tensor:
    return q_values if mask is None else q_values.masked_fill(~mask, -torch.inf)


def take_action(values: Tensor, action: Tensor) -> Tensor:
    """Each row's entry for its action, from [row, action] or [row, action, atom] values."""
    atoms = values.shape[2:]
    index = action.view(-1, 1, *[1] * len(atoms)).expand(-1, 1, *atoms)
    return values.gather(1, index).squeeze(1)


def next_values(
    online: DQN, target: DQN, batch: Batch[Tensor], double: bool
) -> tuple[Tensor, Tensor]:
    """The target network's distributions in the next state, and the Q-values to choose one by.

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
    distributions, q_values = next_values(online, target, batch, double)
    return batch.reward, take_action(distributions, masked(q_values, batch.next_mask).argmax(1))
