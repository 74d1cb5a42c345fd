"""The Q-network: an optional torso, dense layers, a head and, for a team, a mixer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.models.architecture import Architecture
from qsweep.models.heads import HEADS, dueling
from qsweep.models.layers import MLP, Conv2d, Linear, Noise
from qsweep.models.mixers import MIXERS
from qsweep.models.operations import TORCH, Operations
from qsweep.models.torsos import make_torso, run_torso

Weights = dict[str, np.ndarray]
"""A network's tensors by name."""

ALIGNMENT = 16
"""Each parameter starts on a cache line, which holds this many floats."""


class DQN(nn.Module):
    """Maps a batch of encoded observations to [row, action] Q-values.

    All parameters are views of the one tensor `flat`, so that a single operation can update or
    copy them. They hold nothing meaningful until `initialise` or `load_weights` is called.
    """

    built_in_objective: Callable[..., Any]
    """The one that its run's params describe, for a user's objective to build on."""

    def __init__(
        self, architecture: Architecture, ops: Operations = TORCH, device: str = "cpu"
    ) -> None:
        super().__init__()
        config, task, widths = architecture.config, architecture.task, architecture.widths
        self.architecture, self.ops, self.noise = architecture, ops, Noise()
        self.has_streams = "value" in widths
        style = (ops, self.noise if config.noisy else None, config.layer_norm)

        self.torso = make_torso(config, task, ops)
        self.dense = MLP(widths["dense"], *style, ends_hidden=self.has_streams)
        if self.has_streams:
            self.value = MLP(widths["value"], *style)
            self.advantage = MLP(widths["advantage"], *style)
        self.head = HEADS[config.distribution](config, ops)
        self.mixer = MIXERS[architecture.mixer](task, ops) if architecture.mixer in MIXERS else None
        self.rows_a_loss = task.agents if self.mixer else 1
        """A mixer makes one loss of a whole team's rows."""
        self.to(device)
        self.flat = self._share_memory(device)

    def forward(self, observations: Tensor) -> Tensor:
        return self.head.expectation(self.distribution(observations))

    def distribution(self, observations: Tensor) -> Tensor:
        """[row, action, atom] quantiles, probabilities or, with one atom, Q-values."""
        return self.head.distribution(self.outputs(observations))

    def outputs(self, observations: Tensor) -> Tensor:
        """The [row, action, atom] outputs of the last layer, which for C51 are logits."""
        features, atoms = self.features(observations), self.architecture.atoms
        if self.has_streams:
            shared = self.dense(features)
            value, advantages = self.value(shared), self.advantage(shared)
            return dueling(value, advantages.unflatten(1, (-1, atoms)), self.ops)
        outputs = self.dense(features).unflatten(1, (-1, atoms))
        if self.architecture.config.dueling:
            return dueling(outputs[:, 0], outputs[:, 1:], self.ops)
        return outputs

    def features(self, observations: Tensor) -> Tensor:
        if self.torso is None:
            values = observations.float().flatten(1)
            return values / 255 if self.architecture.task.pixels else values
        features = run_torso(self.torso, observations, self.architecture.in_bf16)
        # The layer after a bf16 torso is in bf16 too, unless it gives the Q-values themselves.
        return features if self.has_streams or self.dense.hidden_layers else features.float()

    def backward(self, losses: Tensor, weights: Tensor) -> None:
        """Add the gradient of the weighted sum of these losses to that of the parameters."""
        losses.backward(weights)

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """The Q-values to act by, from NumPy to NumPy."""
        with torch.no_grad():
            return self(torch.from_numpy(observations).to(self.flat.device)).cpu().numpy()

    @contextmanager
    def without_noise(self) -> Iterator[None]:
        generator, self.noise.generator = self.noise.generator, None
        try:
            yield
        finally:
            self.noise.generator = generator

    def initialise(self, generator: np.random.Generator) -> Self:
        config, task = self.architecture.config, self.architecture.task
        weights: Weights = {}
        if ":" in config.torso:
            torso = make_torso(config, task, self.ops, seed=int(generator.integers(2**62)))
            assert torso is not None
            weights = {name: one.detach().numpy() for name, one in _stored(torso, "torso").items()}
        for prefix, layer in self.named_modules():
            if isinstance(layer, Linear | Conv2d):
                values = layer.initial_values(generator, config)
                weights |= {f"{prefix}.{name}": array for name, array in values.items()}
        return self.load_weights(weights)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(tensor.shape) for name, tensor in self._tensors().items()}

    def weights(self) -> Weights:
        return {name: one.detach().cpu().numpy().copy() for name, one in self._tensors().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> Self:
        for name, tensor in self._tensors().items():
            tensor.detach().copy_(torch.from_numpy(np.asarray(weights[name], np.float32)))
        return self

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Split a tensor that is laid out like `flat`, such as its gradient, by parameter."""
        return {
            name: flat.as_strided(parameter.shape, parameter.stride(), parameter.storage_offset())
            for name, parameter in self.named_parameters()
        }

    def _tensors(self) -> dict[str, Tensor]:
        torso = {} if self.torso is None else _stored(self.torso, "torso")
        return torso | dict(self.named_parameters())

    def _share_memory(self, device: str) -> Tensor:
        sizes = [-(-one.numel() // ALIGNMENT) * ALIGNMENT for one in self.parameters()]
        flat, offset = torch.zeros(sum(sizes), dtype=torch.float32, device=device), 0
        for parameter, size in zip(self.parameters(), sizes, strict=True):
            strides = torch.empty_like(parameter).stride()
            parameter.data = flat.as_strided(parameter.shape, strides, offset)
            offset += size
        return flat


def _stored(module: nn.Module, prefix: str) -> dict[str, Tensor]:
    """Parameters and real-valued buffers, which are all that a policy file holds of a torso."""
    tensors = [*module.named_parameters(prefix), *module.named_buffers(prefix)]
    return {name: tensor for name, tensor in tensors if tensor.is_floating_point()}
