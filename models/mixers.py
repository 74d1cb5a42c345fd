"""QMIX's mixer, which gives a team one value that rises with each agent's own Q-value."""

import torch
from torch import Tensor

from qsweep.models.batches import TaskSpec
from qsweep.models.layers import MLP
from qsweep.models.operations import Operations

MIXING_WIDTH = 32
HYPERNETWORK_WIDTH = 64


class QMIX(MLP):
    """A monotonic network, whose weights these layers make from the state (Rashid et al. 2018)."""

    def __init__(self, task: TaskSpec, ops: Operations) -> None:
        # The outputs are the weights and the bias of each of the two mixing layers.
        sizes = [task.agents * MIXING_WIDTH, MIXING_WIDTH, MIXING_WIDTH, 1]
        super().__init__((task.state_size, HYPERNETWORK_WIDTH, sum(sizes)), ops)
        self._sizes = sizes

    def forward(self, values: Tensor, state: Tensor) -> Tensor:  # type: ignore[override]
        """Mix [step, agent] values into one for each step."""
        ops = self.ops
        generated = super().forward(state)
        first_weights, bias, second_weights, baseline = generated.split(self._sizes, dim=1)
        repeated = ops.repeat(values, MIXING_WIDTH)
        terms = repeated * first_weights.abs().unflatten(1, (-1, MIXING_WIDTH))
        hidden = ops.sum(terms.mT) + bias
        elu = torch.where(hidden > 0, hidden, ops.exp(hidden.clamp_max(0)) - 1)
        return ops.sum(elu * second_weights.abs()) + baseline.squeeze(1)
