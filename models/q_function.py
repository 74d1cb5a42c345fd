"""A trained network as its users see it, in plain PyTorch and in the task's own units."""

import torch
from torch import Tensor, nn

from qsweep.models.dqn import DQN


class QFunction(nn.Module):
    """Maps a batch of encoded observations to [row, action] Q-values."""

    centre: Tensor
    factor: Tensor
    limit: Tensor

    def __init__(self, network: DQN) -> None:
        super().__init__()
        self.network = network
        self._reward_factor = network.scaling.reward_factor
        if scale := network.scaling.observations:
            for name in ("centre", "factor", "limit"):
                self.register_buffer(name, torch.from_numpy(getattr(scale, name)))

    def forward(self, observations: Tensor) -> Tensor:
        return self.network(self._standardised(observations)) / self._reward_factor

    def step(self, observations: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """The Q-values at one step of each row's episode, and the hidden state after it."""
        distribution, hidden_state = self.network.step(
            self._standardised(observations), hidden_state
        )
        return self.network.head.expectation(distribution) / self._reward_factor, hidden_state

    def _standardised(self, observations: Tensor) -> Tensor:
        if not self.network.scaling.observations:
            return observations
        deviations = (observations.double() - self.centre) * self.factor
        return deviations.maximum(-self.limit).minimum(self.limit).float()
