"""Torsos for observations that are a Dict, which reach the network as one flat row."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from qsweep.models.task import Part


def split(rows: Tensor, parts: Sequence[Part]) -> dict[str, Tensor]:
    """Each entry by its key. Pictures are [row, channel, height, width], from 0 to 255."""
    entries = {}
    sizes = [math.prod(part.shape) for part in parts]
    for part, values in zip(parts, rows.split(sizes, 1), strict=True):
        values = values.unflatten(1, part.shape)
        if part.picture_range:
            low, high = part.picture_range
            values = ((values - low) * (255 / (high - low))).round().clamp(0, 255)
            values = values.movedim(-1, -3) if part.channels_last else values
            values = values.reshape(-1, *part.encoded_shape)
        entries[part.key] = values
    return entries


class ByKey(nn.Module):
    """Gives a user's torso a dict of tensors."""

    def __init__(self, inner: nn.Module, parts: Sequence[Part]) -> None:
        super().__init__()
        self.inner, self.parts = inner, parts

    def forward(self, rows: Tensor) -> Tensor:
        return self.inner(split(rows, self.parts))


class MixedTorso(nn.Module):
    """Convolutions for each picture, whose features are joined with the other entries."""

    def __init__(self, parts: Sequence[Part], for_channels: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.parts, self.keys = parts, [part.key for part in parts if part.picture_range]
        channels = [part.encoded_shape[0] for part in parts if part.picture_range]
        self.pictures = nn.ModuleList(map(for_channels, channels))

    def forward(self, rows: Tensor) -> Tensor:
        entries = split(rows, self.parts)
        for key, torso in zip(self.keys, self.pictures, strict=True):
            entries[key] = torso(entries[key].to(torch.uint8))
        return torch.cat([values.flatten(1).float() for values in entries.values()], 1)
