"""All of a member's weights in one row, so that one call updates or copies them."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

ALIGNMENT_FLOATS = 16
"""BLAS picks its kernel by address, so every member's matrices must be aligned alike."""
ROW_FLOATS = 64
"""Element-wise kernels round differently in their scalar tail, so rows must leave none."""


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Layout:
    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        self._starts: dict[str, int] = {}
        end = 0
        for name, shape in shapes.items():
            self._starts[name] = round_up(end, ALIGNMENT_FLOATS)
            end = self._starts[name] + math.prod(shape)
        self.size = round_up(end, ROW_FLOATS)

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """Each [member, *shape] tensor, sharing memory with `rows`."""
        return {
            name: rows[:, start : start + math.prod(shape)].view(len(rows), *shape)
            for (name, shape), start in zip(self.shapes.items(), self._starts.values(), strict=True)
        }

    def zeros(self, members: int, device: torch.device | str = "cpu") -> Tensor:
        return torch.zeros(members, self.size, dtype=torch.float32, device=device)
