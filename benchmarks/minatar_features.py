"""The MinAtar paper's convolution, as Stable-Baselines3 takes it."""

import gymnasium
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class MinAtarFeatures(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, features_dim=8 * 8 * 16)
        self.convolution = torch.nn.Conv2d(space.shape[2], 16, 3)

    def forward(self, boards: torch.Tensor) -> torch.Tensor:
        return self.convolution(boards.permute(0, 3, 1, 2)).relu().flatten(1)
