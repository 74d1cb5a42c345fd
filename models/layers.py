"""Dense and convolution layers.

Their weights have PyTorch's shapes, but lie in memory with the outputs last, as kernels read them.
"""

import math
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.models.config import COSINES, ModelConfig
from qsweep.models.operations import Operations


class Noise:
    """The source of a network's factorised Gaussian noise (Fortunato et al. 2018)."""

    generator: np.random.Generator | None = None
    """The random stream. While it is None, as in evaluation, noisy layers use mean weights."""

    def __deepcopy__(self, memo: dict[int, object]) -> "Noise":
        """A copied network draws from the same stream, which checkpoints restore."""
        return self

    def draw(self, count: int) -> np.ndarray:
        """Draw `count` factors of noise, each sign(x) * sqrt(|x|) of a standard normal x."""
        # The import is late, so that loading a policy does not load the compiler.
        from qsweep import portable

        assert self.generator
        normal = portable.standard_normal(self.generator, count)
        return np.copysign(np.sqrt(np.abs(normal)), normal).astype(np.float32)


class Linear(nn.Module):
    """A dense layer. Given a `Noise`, it draws new noise for its weights at every call."""

    def __init__(self, inputs: int, outputs: int, ops: Operations, noise: Noise | None) -> None:
        super().__init__()
        self.ops = ops
        self.noise = noise
        self.weight = nn.Parameter(torch.empty(inputs, outputs).T)
        self.bias = nn.Parameter(torch.empty(outputs))
        if noise:
            self.weight_sigma = nn.Parameter(torch.empty_like(self.weight))
            self.bias_sigma = nn.Parameter(torch.empty_like(self.bias))

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.noise and self.noise.generator):
            return self.ops.linear(inputs, self.weight, self.bias)
        noise = torch.from_numpy(self.noise.draw(sum(self.weight.shape))).to(inputs.device)
        input_noise, output_noise = noise.split(self.weight.shape[::-1])
        weight = self.weight + self.weight_sigma * input_noise.outer(output_noise).T
        return self.ops.linear(inputs, weight, self.bias + self.bias_sigma * output_noise)

    def initial_values(
        self, generator: np.random.Generator, config: ModelConfig
    ) -> dict[str, np.ndarray]:
        """Draw the starting value of each parameter, by name."""
        from qsweep import portable

        bound = 1 / math.sqrt(self.weight.shape[1])
        values = _like_torch(generator, self.weight, self.bias)
        if config.init_std is not None:
            normal = portable.standard_normal(generator, self.weight.numel())
            values["weight"] = config.init_std * normal.reshape(self.weight.shape)
        if config.init_bias is not None:
            values["bias"] = np.full(self.bias.shape, config.init_bias)
        if self.noise:
            values["weight_sigma"] = np.full(self.weight.shape, config.noisy_sigma * bound)
            values["bias_sigma"] = np.full(self.bias.shape, config.noisy_sigma * bound)
        return values


class MLP(nn.Sequential):
    """Dense layers of these widths. Each hidden one is followed by a ReLU, after any LayerNorm.

    Args:
        widths: The width of the input, and then of each layer's output.
        ops: The operations to compute with.
        noise: The source of noise, if the layers are noisy.
        layer_norm: Whether a LayerNorm comes before each ReLU.
        ends_hidden: Whether the last layer is a hidden one too.
    """

    def __init__(
        self,
        widths: Sequence[int],
        ops: Operations,
        noise: Noise | None = None,
        layer_norm: bool = False,
        ends_hidden: bool = False,
    ) -> None:
        layers = [Linear(inputs, outputs, ops, noise) for inputs, outputs in pairwise(widths)]
        super().__init__(*layers)
        self.ops = ops
        self.layer_norm = layer_norm
        self.hidden_layers = len(self) if ends_hidden else len(self) - 1

    def forward(self, values: Tensor, depth: int | None = None) -> Tensor:
        """The output of the last layer, or of the first `depth` layers."""
        for index, layer in enumerate(islice(self, depth)):
            values = layer(values)
            if index < self.hidden_layers:
                if self.layer_norm:
                    values = self.ops.layer_norm(values)
                values = values.relu()
        return values


class Conv2d(nn.Module):
    """A convolution layer, with square filters whose side is `size`."""

    def __init__(
        self, ops: Operations, channels: int, filters: int, size: int, stride: int, padding: int = 0
    ) -> None:
        super().__init__()
        self.ops = ops
        self.stride = stride
        self.padding = padding
        self.weight = nn.Parameter(torch.empty(size, size, channels, filters).permute(3, 2, 0, 1))
        self.bias = nn.Parameter(torch.empty(filters))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.ops.conv2d(inputs, self.weight, self.bias, self.stride, self.padding)

    def initial_values(
        self, generator: np.random.Generator, config: ModelConfig
    ) -> dict[str, np.ndarray]:
        """Draw the starting value of each parameter, by name."""
        return _like_torch(generator, self.weight, self.bias)


def seed_torch(seed: int) -> None:
    """Seed the CPU and any GPUs in use. `torch.manual_seed` is too slow to call at every update."""
    for generator in (torch.default_generator, *torch.cuda.default_generators):
        generator.manual_seed(seed)


def initialise(module: nn.Module, generator: np.random.Generator, config: ModelConfig) -> None:
    """Draw new weights for all the module's layers, whether qsweep's or those of `torch.nn`."""
    for layer in module.modules():
        if isinstance(layer, Linear | Conv2d):
            for name, values in layer.initial_values(generator, config).items():
                layer.get_parameter(name).detach().copy_(torch.from_numpy(values))
        elif reset := getattr(layer, "reset_parameters", None):
            with torch.random.fork_rng([]):
                seed_torch(int(generator.integers(2**62)))
                reset()


def _like_torch(
    generator: np.random.Generator, weight: Tensor, bias: Tensor
) -> dict[str, np.ndarray]:
    """PyTorch's default: uniform within one over the root of the number of inputs."""
    bound = 1 / math.sqrt(weight[0].numel())
    return {
        name: bound * (2 * generator.random(tuple(tensor.shape)) - 1)
        for name, tensor in (("weight", weight), ("bias", bias))
    }


class LevelEmbedding(Linear):
    """IQN's embedding of quantile levels.

    It multiplies each row's features by ReLU(W cos(pi * i * level) + b), for each level.
    """

    def __init__(self, width: int, count: int, ops: Operations, noise: Noise) -> None:
        super().__init__(COSINES, width, ops, None)
        self._count = count
        self._source = noise

    def draw(self) -> Tensor:
        """A random level in each of `count` equal parts of [0, 1), or in evaluation its middle.

        All rows share them. Each loss has the expectation that it would have with its own draws.
        """
        generator = self._source.generator
        device = self.weight.device
        offsets = torch.from_numpy(generator.random(self._count)).float() if generator else 0.5
        return ((torch.arange(self._count) + offsets) / self._count).to(device)

    def modulate(self, features: Tensor, levels: Tensor) -> Tensor:
        """Multiply [row, feature] values by each level's embedding, into [row * level, feature]."""
        ops = self.ops
        multiples = torch.arange(COSINES, device=levels.device)
        embedded = self(ops.cos(levels.outer(multiples * math.pi))).relu()
        by_level = ops.repeat(features, levels.shape[0]).mT
        by_row = ops.repeat(embedded, features.shape[0]).permute(2, 0, 1)
        return (by_level * by_row).flatten(0, 1)
