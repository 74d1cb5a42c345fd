"""Losses with their gradients. Each maps [..., atom] predictions to a [..., 1] loss."""

from typing import NamedTuple

import torch
from torch import Tensor


class Loss(NamedTuple):
    value: Tensor
    slope: Tensor
    """Its gradient in the prediction."""
    error: Tensor
    """What prioritised replay takes the size of."""


def squared(prediction: Tensor, target: Tensor) -> Loss:
    error = prediction - target
    return Loss(error * error, error + error, error)


def huber(prediction: Tensor, target: Tensor) -> Loss:
    error = prediction - target
    slope = error.clamp(-1, 1)
    return Loss(error.sub(slope, alpha=0.5).mul_(slope), slope, error)


def cross_entropy(logits: Tensor, target: Tensor) -> Loss:
    """C51 (Bellemare et al. 2017)."""
    value = -(target * logits.log_softmax(-1)).sum(-1, keepdim=True)
    return Loss(value, logits.softmax(-1) - target, value)


def quantile_huber(quantiles: Tensor, samples: Tensor) -> Loss:
    """QR-DQN (Dabney et al. 2018): summed over quantiles, averaged over target samples."""
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device).unsqueeze(1) + 0.5) / count
    errors = quantiles.unsqueeze(-1) - samples.unsqueeze(-2)
    clipped = errors.clamp(-1, 1)
    # An overestimate weighs 1 - level and an underestimate weighs level.
    slopes = clipped.relu().mul_(1 - 2 * levels).add_(clipped * levels)
    value = (slopes * errors.sub_(clipped.mul_(0.5))).mean(-1).sum(-1, keepdim=True)
    return Loss(value, slopes.mean(-1), value)
