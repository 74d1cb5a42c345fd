"""IQN's conditioning of a network on the level of a quantile (Dabney et al. 2018)."""

import math

import torch
from torch import Tensor

from qsweep.models.layers import Linear, Noise
from qsweep.models.operations import Operations

COSINES = 64


class LevelEmbedding(Linear):
    """Multiplies each row's features by ReLU(W cos(pi * i * level) + b), for each level."""

    def __init__(self, width: int, count: int, ops: Operations, noise: Noise) -> None:
        super().__init__(COSINES, width, ops, None)
        self._count, self._source = count, noise

    def draw(self) -> Tensor:
        """A random level in each of `count` equal parts of [0, 1), or in evaluation its middle.

        All rows share them. Each loss has the expectation that it would have with its own draws.
        """
        generator, device = self._source.generator, self.weight.device
        offsets = torch.from_numpy(generator.random(self._count)).float() if generator else 0.5
        return ((torch.arange(self._count) + offsets) / self._count).to(device)

    def modulate(self, features: Tensor, levels: Tensor) -> Tensor:
        """[row, feature] values as [row * level, feature] ones."""
        ops, multiples = self.ops, torch.arange(COSINES, device=levels.device)
        embedded = self(ops.cos(levels.outer(multiples * math.pi))).relu()
        by_level = ops.repeat(features, levels.shape[0]).mT
        return (by_level * ops.repeat(embedded, features.shape[0]).permute(2, 0, 1)).flatten(0, 1)
