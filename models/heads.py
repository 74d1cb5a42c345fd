"""Heads: how a network's [row, action, atom] outputs stand for the returns of each action."""

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.models.config import FIXED_VALUE_RANGE, ModelConfig
from qsweep.models.operations import Operations
from qsweep.models.scaling import Scaling

RANGE_MARGIN = 1.5
"""C51's own range reaches this many times as far as the returns that were seen."""


def dueling(value: Tensor, advantages: Tensor, ops: Operations) -> Tensor:
    """Combine a [row, atom] value with [row, action, atom] advantages (Wang et al. 2016)."""
    shift = value - ops.mean(advantages.mT)
    return advantages + ops.repeat(shift, advantages.shape[1]).mT


class Head(nn.Module):
    """The plain head, whose single atom is the Q-value, and the base of the others."""

    def __init__(self, config: ModelConfig, ops: Operations) -> None:
        super().__init__()
        self.ops = ops

    def distribution(self, outputs: Tensor) -> Tensor:
        """The outputs in a form that can be averaged over actions."""
        return outputs

    def expectation(self, distribution: Tensor) -> Tensor:
        """The [row, action] Q-values of a [row, action, atom] `distribution`."""
        return distribution.squeeze(-1)


class MeanHead(Head):
    """A head whose Q-value is the mean of its atoms.

    The atoms are quantiles of the return (Dabney et al. 2018), or an ensemble's Q-values.
    """

    def expectation(self, distribution: Tensor) -> Tensor:
        return self.ops.mean(distribution)


class CategoricalHead(Head):
    """C51's head, whose atoms are the logits of fixed returns (Bellemare et al. 2017)."""

    support: Tensor

    def __init__(self, config: ModelConfig, ops: Operations) -> None:
        super().__init__(config, ops)
        self._given = config.value_min, config.value_max
        self.register_buffer("support", torch.zeros(config.atoms), persistent=False)

    def fit_support(self, scaling: Scaling) -> None:
        """Spread the atoms between the ends that the params give, or that the returns call for."""
        default_ends = FIXED_VALUE_RANGE
        if scaling.rewards is not None:
            factor = RANGE_MARGIN * scaling.reward_factor
            default_ends = (scaling.rewards.return_range * factor).tolist()
        low, high = map(scaling.scaled, self._given, default_ends)
        if low >= high:  # No reward has been seen yet, or none beyond the end that was given.
            if self._given[1] is None:
                high = low + 1
            else:
                low = high - 1
        support = np.linspace(low, high, len(self.support), dtype=np.float32)
        self.support.copy_(torch.from_numpy(support))

    def distribution(self, outputs: Tensor) -> Tensor:
        return self.ops.softmax(outputs)

    def expectation(self, distribution: Tensor) -> Tensor:
        return self.ops.sum(distribution * self.support)


def make_head(config: ModelConfig, ops: Operations) -> Head:
    """Build the head that `model.distribution` and `model.heads` call for."""
    if config.distribution == "c51":
        return CategoricalHead(config, ops)
    if config.distribution == "none" and config.heads == 1:
        return Head(config, ops)
    return MeanHead(config, ops)
