"""A trained network as its users see it, in plain PyTorch and in the task's own units.

It does in PyTorch what `network_inputs` and `remember` do in kernels, so that it can be exported.
"""

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.errors import UserError
from qsweep.models.dqn import DQN
from qsweep.models.history import HistoryLayout
from qsweep.models.scaling import NOT_PADDING, ObservationScale


class QFunction(nn.Module):
    """Maps a batch of encoded observations to [row, action] Q-values."""

    def __init__(self, network: DQN) -> None:
        super().__init__()
        self.network = network
        scaling = network.scaling
        self._reward_factor = scaling.reward_factor
        self.observations = _Standardiser(scaling.observations) if scaling.observations else None
        self.table = None
        if scaling.table and scaling.table_indices is not None:
            self.table = _TableStandardiser(scaling.table, scaling.table_indices)
        self.history = None
        if (layout := network.architecture.history) and scaling.history:
            self.history = _History(layout, scaling.history, scaling.observations)

    def forward(self, observations: Tensor) -> Tensor:
        if self.history is not None:
            raise UserError("A network with a history needs its memory. Call `step` with that.")
        return self.network(self._standardised(observations)) / self._reward_factor

    def step(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The Q-values at one step of each row's episode, and the memory after it.

        A history also holds the action, so its memory changes only in `remember`.
        """
        inputs = self._standardised(observations)
        if self.history is not None:
            inputs = torch.cat([inputs.float(), self.history(observations, memory)], 1)
        distribution, memory = self.network.step(inputs, memory)
        return self.network.head.expectation(distribution) / self._reward_factor, memory

    def remember(self, observations: Tensor, memory: Tensor, outputs: Tensor) -> Tensor:
        """The memory that `step` gave, once these [row, branch] outputs have been played."""
        if self.history is None:
            return memory
        return self.history.remember(observations, memory, outputs)

    def _standardised(self, observations: Tensor) -> Tensor:
        if self.observations is None:
            return observations
        inputs = self.observations(observations)
        return inputs if self.table is None else self.table(observations, inputs)


class _Standardiser(nn.Module):
    """Applies an `ObservationScale` along the last axis."""

    centre: Tensor
    factor: Tensor
    limit: Tensor

    def __init__(self, scale: ObservationScale) -> None:
        super().__init__()
        for name in ("centre", "factor", "limit"):
            self.register_buffer(name, torch.from_numpy(getattr(scale, name)))

    def forward(self, values: Tensor) -> Tensor:
        deviations = (values.double() - self.centre) * self.factor
        return deviations.maximum(-self.limit).minimum(self.limit).float()


class _TableStandardiser(nn.Module):
    """Writes a table into the network's inputs, scaled by column. Padding stays all zeros."""

    table_indices: Tensor

    def __init__(self, scale: ObservationScale, indices: np.ndarray) -> None:
        super().__init__()
        self.columns = _Standardiser(scale)
        self.register_buffer("table_indices", torch.from_numpy(indices))

    def forward(self, observations: Tensor, inputs: Tensor) -> Tensor:
        table = observations[:, self.table_indices]
        is_used = (table != 0).any(2, keepdim=True)
        scaled = self.columns(table)
        first = torch.where(scaled[:, :, :1] == 0, NOT_PADDING, scaled[:, :, :1])
        scaled = torch.where(is_used, torch.cat([first, scaled[:, :, 1:]], 2), 0).flatten(1)
        return inputs.scatter(1, self.table_indices.flatten().expand_as(scaled), scaled)


class _History(nn.Module):
    """Reads and updates the memory that `models/history.py` describes."""

    columns: Tensor
    is_measured: Tensor
    centre: Tensor
    rates: Tensor
    gains: Tensor

    def __init__(
        self, layout: HistoryLayout, scale: ObservationScale, observations: ObservationScale | None
    ) -> None:
        super().__init__()
        self._layout = layout
        self.scale = _Standardiser(scale)
        centre = observations.centre[layout.columns] if observations else layout.columns * 0.0
        self.register_buffer("columns", torch.from_numpy(layout.columns))
        self.register_buffer("is_measured", torch.from_numpy(layout.is_measured).double())
        self.register_buffer("centre", torch.from_numpy(centre))
        self.register_buffer("rates", torch.from_numpy(layout.rates))
        self.register_buffer("gains", torch.from_numpy(layout.gains()))

    def forward(self, observations: Tensor, memory: Tensor) -> Tensor:
        """The network's inputs for this memory."""
        layout = self._layout
        blocks = memory.double().unflatten(1, (-1, layout.block))
        values, flags = blocks.split([len(layout.columns), layout.outputs], 2)
        weights = flags[:, :, : layout.first_branch].sum(2, keepdim=True)
        present = observations.double()[:, None, self.columns]
        from_present = weights[:, : layout.steps] * present
        from_centre = weights[:, layout.steps :] * self.centre
        offsets = torch.cat([from_present, from_centre], 1) * self.is_measured
        return self.scale(torch.cat([values - offsets, flags], 2).flatten(1)) * self.gains

    def remember(self, observations: Tensor, memory: Tensor, outputs: Tensor) -> Tensor:
        """The memory after each row has played its [row, branch] outputs."""
        layout = self._layout
        flags = (outputs[:, :, None] == torch.arange(layout.outputs)).any(1)
        step = torch.cat([observations.double()[:, self.columns], flags.double()], 1)[:, None]
        blocks = memory.double().unflatten(1, (-1, layout.block))
        sums = self.rates[:, None] * blocks[:, layout.steps :] + step
        return torch.cat([step, blocks[:, : layout.steps - 1], sums], 1).flatten(1).to(memory.dtype)
