"""Dense layers for many members at once, with the backward pass written out.

At these sizes autograd's bookkeeping costs more than the arithmetic.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qsweep.models.networks.layout import ALIGNMENT_FLOATS

NORM_EPSILON = 1e-5
_relu_backward = torch.ops.aten.threshold_backward.default
_norm_backward = torch.ops.aten.native_layer_norm_backward.default

Tape = list[Any]
"""What a forward pass leaves for its backward pass, which takes it off in reverse."""


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for each member, with bits that do not depend on the other members."""
    _, rows, inner = left.shape
    columns = right.shape[2]
    odd_sizes = ((rows * inner) | (inner * columns) | (rows * columns)) % ALIGNMENT_FLOATS
    if not odd_sizes and min(rows, inner, columns) > 1:
        return torch.bmm(left, right)
    # Later members would be misaligned, or get another kernel than a lone one. Copies are aligned.
    return torch.stack([a.clone() @ b.clone() for a, b in zip(left, right, strict=True)])


@dataclass(frozen=True)
class DensePlan:
    """The shape of a stack: ReLU, after optional LayerNorm, follows all layers but the last."""

    name: str
    widths: tuple[int, ...]
    layer_norm: bool = False
    noisy: bool = False
    first_in_bf16: bool = False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for index, (inputs, outputs) in enumerate(pairwise(self.widths)):
            for suffix in ("", "_sigma") if self.noisy else ("",):
                shapes[f"{self.name}.{index}.weight{suffix}"] = (outputs, inputs)
                shapes[f"{self.name}.{index}.bias{suffix}"] = (outputs,)
        return shapes

    def initial_values(
        self, stream: np.random.Generator, std: float | None, bias: float | None, sigma: float
    ) -> dict[str, np.ndarray]:
        values = {}
        for name, shape in self.shapes().items():
            _, index, kind = name.split(".")
            bound = 1 / math.sqrt(self.widths[int(index)])
            if kind.endswith("_sigma"):
                values[name] = np.full(shape, sigma * bound)
            elif kind == "weight" and std is not None:
                values[name] = stream.normal(0, std, shape)
            elif kind == "bias" and bias is not None:
                values[name] = np.full(shape, bias)
            else:
                values[name] = stream.uniform(-bound, bound, shape)
        return values


class _Layer:
    def __init__(self, name: str, weights: Mapping[str, Tensor], in_bf16: bool) -> None:
        self.name = name
        self.in_bf16 = in_bf16
        self._weights = weights
        self.noise: dict[str, Tensor] = {}
        self._use(weights[f"{name}.weight"], weights[f"{name}.bias"])

    def _use(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.transposed, self.bias = weight, weight.mT, bias.unsqueeze(1)

    def set_noise(self, of_inputs: Tensor, of_outputs: Tensor) -> None:
        self.noise = {
            f"{self.name}.weight": of_outputs.unsqueeze(2) * of_inputs.unsqueeze(1),
            f"{self.name}.bias": of_outputs,
        }
        self._use(
            *(
                self._weights[name] + self._weights[f"{name}_sigma"] * noise
                for name, noise in self.noise.items()
            )
        )

    def forward(self, inputs: Tensor, tape: Tape | None) -> Tensor:
        if not self.in_bf16:
            if tape is not None:
                tape.append((inputs, self.weight))
            return product(inputs, self.transposed).add_(self.bias)
        inputs, weight = inputs.bfloat16(), self.weight.bfloat16()
        if tape is not None:
            tape.append((inputs, weight))
        return product(inputs, weight.mT).float().add_(self.bias)

    def backward(
        self, tape: Tape, slope: Tensor, gradients: Mapping[str, Tensor], to_inputs: bool
    ) -> Tensor:
        inputs, weight = tape.pop()
        torch.sum(slope, 1, out=gradients[f"{self.name}.bias"])
        if self.in_bf16:
            slope = slope.bfloat16()
        # BLAS is several times slower on a result with few columns than on its transpose.
        is_narrow = inputs.shape[2] < ALIGNMENT_FLOATS
        of_weight = product(inputs.mT, slope).mT if is_narrow else product(slope.mT, inputs)
        gradients[f"{self.name}.weight"].copy_(of_weight)
        for name, noise in self.noise.items():
            torch.mul(gradients[name], noise, out=gradients[f"{name}_sigma"])
        return product(slope, weight) if to_inputs else slope


class DenseStack:
    def __init__(self, plan: DensePlan, weights: Mapping[str, Tensor]) -> None:
        self._plan = plan
        self._layers = [
            _Layer(f"{plan.name}.{index}", weights, plan.first_in_bf16 and index == 0)
            for index in range(len(plan.widths) - 1)
        ]

    def draw_noise(self, streams: Sequence[np.random.Generator]) -> None:
        """Factorised Gaussian noise (Fortunato et al. 2018), on the weights as they are now."""
        sizes = [width for pair in pairwise(self._plan.widths) for width in pair]
        normal = np.stack([stream.standard_normal(sum(sizes), np.float32) for stream in streams])
        noise = torch.from_numpy(np.copysign(np.sqrt(np.abs(normal)), normal))
        parts = noise.to(self._layers[0].weight.device).split(sizes, dim=1)
        for layer, of_inputs, of_outputs in zip(self._layers, parts[::2], parts[1::2], strict=True):
            layer.set_noise(of_inputs, of_outputs)

    def forward(self, values: Tensor, tape: Tape | None = None) -> Tensor:
        for layer in self._layers[:-1]:
            values = layer.forward(values, tape)
            norm = None
            if self._plan.layer_norm:
                raw = values
                values, *statistics = torch.native_layer_norm(
                    raw, raw.shape[2:], None, None, NORM_EPSILON
                )
                norm = (raw, raw.shape[2:], *statistics)
            values.relu_()
            if tape is not None:
                tape.append((values, norm))
        return self._layers[-1].forward(values, tape)

    def backward(
        self, tape: Tape, slope: Tensor, gradients: Mapping[str, Tensor], to_inputs: bool = False
    ) -> Tensor:
        """Write the weights' gradients. With `to_inputs`, what is returned is the inputs' own."""
        for layer in self._layers[:0:-1]:
            slope = layer.backward(tape, slope, gradients, True)
            activations, norm = tape.pop()
            slope = _relu_backward(slope, activations, 0)
            if norm is not None:
                slope = _norm_backward(slope, *norm, None, None, [True, False, False])[0]
        return self._layers[0].backward(tape, slope, gradients, to_inputs)
