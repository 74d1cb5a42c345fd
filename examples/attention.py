"""A torso in which each value of the observation is a token that attends to the others."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, shape, width=16, heads=2):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(shape[0], width))
        self.position = nn.Parameter(0.1 * torch.randn(shape[0], width))
        self.attend = nn.MultiheadAttention(width, heads, batch_first=True)

    def forward(self, observations):
        tokens = observations[:, :, None] * self.scale + self.position
        return tokens + self.attend(tokens, tokens, tokens, need_weights=False)[0]
