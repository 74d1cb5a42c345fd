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
    """A single atom, which is the Q-value."""

    def __init__(self, config: ModelConfig, ops: Operations) -> None:
        super().__init__()
        self.ops = ops

    def distribution(self, outputs: Tensor) -> Tensor:
        """The outputs in a form that can be averaged over actions."""
        return outputs

    def expectation(self, distribution: Tensor) -> Tensor:
        return distribution.squeeze(-1)


class MeanHead(Head):
    """The atoms are quantiles of the return (Dabney et al. 2018), or an ensemble's Q-values."""

    def expectation(self, distribution: Tensor) -> Tensor:
        return self.ops.mean(distribution)


class CategoricalHead(Head):
    """Each atom is the logit of one fixed value of the return (Bellemare et al. 2017)."""

    support: Tensor

    def __init__(self, config: ModelConfig, ops: Operations) -> None:
        super().__init__(config, ops)
        self._given = config.value_min, config.value_max
        self.register_buffer("support", torch.zeros(config.atoms), persistent=False)

    def fit_support(self, scaling: Scaling) -> None:
        """Spread the atoms between the ends that the params give, or that the returns call for."""
        found = FIXED_VALUE_RANGE
        if scaling.rewards is not None:
            found = (scaling.rewards.return_range * (RANGE_MARGIN * scaling.reward_factor)).tolist()
        low, high = map(scaling.scaled, self._given, found)
        if low >= high:  # No reward has been seen yet, or none beyond the end that was given.
            low, high = (low, low + 1) if self._given[1] is None else (high - 1, high)
        support = np.linspace(low, high, len(self.support), dtype=np.float32)
        self.support.copy_(torch.from_numpy(support))

    def distribution(self, outputs: Tensor) -> Tensor:
        return self.ops.softmax(outputs)

    def expectation(self, distribution: Tensor) -> Tensor:
        return self.ops.sum(distribution * self.support)


def make_head(config: ModelConfig, ops: Operations) -> Head:
    if config.distribution == "c51":
        return CategoricalHead(config, ops)
    is_single = config.distribution == "none" and config.heads == 1
    return (Head if is_single else MeanHead)(config, ops)
