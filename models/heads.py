"""Heads: how a network's [row, action, atom] outputs stand for the returns of each action."""

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.models.config import ModelConfig
from qsweep.models.operations import Operations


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
        support = np.linspace(config.value_min, config.value_max, config.atoms, dtype=np.float32)
        self.register_buffer("support", torch.from_numpy(support), persistent=False)

    def distribution(self, outputs: Tensor) -> Tensor:
        return self.ops.softmax(outputs)

    def expectation(self, distribution: Tensor) -> Tensor:
        return self.ops.sum(distribution * self.support)


def make_head(config: ModelConfig, ops: Operations) -> Head:
    if config.distribution == "c51":
        return CategoricalHead(config, ops)
    is_single = config.distribution == "none" and config.heads == 1
    return (Head if is_single else MeanHead)(config, ops)
