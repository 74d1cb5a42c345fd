"""Bootstrapped DQN (Osband et al. 2016): each head learns from its own targets and steps."""

import torch
from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.objectives.greedy import masked, take_action
from qsweep.models.objectives.losses import Loss, huber
from qsweep.models.task import Batch


def bootstrapped(
    online: DQN, target: DQN, batch: Batch[Tensor], double: bool = False, loss: Loss = huber
) -> tuple[Tensor, dict[str, Tensor]]:
    assert batch.head_mask is not None
    with torch.no_grad():
        future = target.distribution(batch.next_observation)
        chooser = online.distribution(batch.next_observation) if double else future
        allowed = None if batch.next_mask is None else batch.next_mask[..., None]
        best = future.gather(1, masked(chooser, allowed).argmax(1, keepdim=True)).squeeze(1)
        td_target = batch.reward[:, None] + batch.discount[:, None] * best
    errors = take_action(online.distribution(batch.observation), batch.action) - td_target
    errors, mean = errors * batch.head_mask, online.ops.mean
    return mean(loss(errors)), {"td_error": mean(errors.detach().abs())}
