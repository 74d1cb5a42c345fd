"""The DQN module with its arithmetic done by kernels, on its own parameter memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qsweep.models.architecture import Architecture
from qsweep.models.dqn import ALIGNMENT, DQN, Inputs
from qsweep.models.heads import MeanHead
from qsweep.models.kernels import dense
from qsweep.models.kernels.objectives import distributions
from qsweep.models.kernels.operations import PORTABLE, as_matrix
from qsweep.models.kernels.torso import KernelTorso
from qsweep.models.layers import MLP
from qsweep.models.torsos import ConvTorso

Saved = tuple[np.ndarray, np.ndarray | None, np.ndarray, np.ndarray]
"""The parameters, their noise, the inputs and the activations of a forward pass."""
_NO_NOISE = np.zeros((0, 0), np.float32)


class KernelDQN(DQN):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, PORTABLE)
        config, task = architecture.config, architecture.task
        self.network, self.memory = _describe(self), self.flat.numpy()
        self.layers = self.network[0]
        self.convolutions = None
        if isinstance(self.torso, ConvTorso):
            self.convolutions = KernelTorso(self.torso, task.observation_shape, self.memory)
        has_known_torso = self.torso is None or self.convolutions is not None
        has_known_head = not isinstance(self.head, MeanHead)
        self.is_compiled = has_known_torso and has_known_head and architecture.is_dense
        """Whether kernels alone lead from observations to Q-values."""
        self.support = getattr(self.head, "support", torch.zeros(0)).numpy()
        units = int(self.layers["inputs"].sum() + self.layers["outputs"].sum())
        self._noise_size = units if config.noisy else 0
        self._is_encoded = task.observation_dtype == "float32" and len(task.observation_shape) == 1
        is_single = architecture.is_dense and architecture.atoms == 1
        self._is_plain = self.torso is None and self._is_encoded and is_single
        self._anchor = [(self.advantage if self.has_streams else self.dense)[0].bias]
        """Any one parameter tells whether the dense layers need a gradient."""
        self._leaves: list[tuple[Tensor, Saved]] = []
        """The outputs whose gradients `backward` has yet to carry through the dense layers."""

    def _alike(self, architecture: Architecture) -> DQN:
        return KernelDQN(architecture)

    def forward(self, observations: Inputs) -> Tensor:
        if (
            self._is_plain
            and isinstance(observations, Tensor)
            and observations.dtype == torch.float32
            and observations.ndim == 2
        ):
            # Each view that this skips would cost more than the layers themselves.
            return self._through_dense(observations)
        return super().forward(observations)

    def _dense_outputs(self, features: Tensor) -> Tensor:
        outputs = self._through_dense(features)
        return outputs.view(len(outputs), self.architecture.task.actions, -1)

    def _through_dense(self, features: Tensor) -> Tensor:
        is_tracked = torch.is_grad_enabled()
        if is_tracked and features.requires_grad:
            return _DenseLayers.apply(features, self)
        outputs, saved = self.dense_forward(features)
        if is_tracked and self._anchor[0].requires_grad:
            self._leaves.append((outputs.requires_grad_(), saved))
            return outputs.clone()  # An objective may write into it, which a leaf forbids.
        return outputs

    def dense_forward(self, features: Tensor) -> tuple[Tensor, Saved]:
        (parameters, noise), inputs = self.draw_parameters(), as_matrix(features)
        outputs, activations = dense.forward(self.network, parameters, inputs)
        return torch.from_numpy(outputs), (parameters, noise, inputs, activations)

    def dense_backward(self, saved: Saved, of_outputs: Tensor, needs_features: bool) -> np.ndarray:
        """Add the layers' gradients to `flat.grad`, of which their parameters' own are views."""
        assert self.flat.grad is not None
        (parameters, noise, inputs, activations), total = saved, self.flat.grad.numpy()
        gradient, slopes = total if noise is None else np.zeros_like(total), as_matrix(of_outputs)
        of_features = dense.backward(
            self.network, parameters, inputs, activations, slopes, gradient, needs_features
        )
        if noise is not None:
            dense.add_noise(self.layers, noise, total, gradient, True)
        return of_features

    def backward(self, losses: Tensor, weights: Tensor) -> None:
        """Without a torso, autograd stops at the outputs, since its calls into Python are slow."""
        losses.backward(weights)
        for outputs, saved in self._leaves:
            if outputs.grad is not None:
                self.dense_backward(saved, outputs.grad, False)
        self._leaves.clear()

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        if not self.is_compiled:
            return super().q_values(observations)
        parameters = self.draw_parameters()[0] if self._noise_size else self.memory
        outputs, _ = dense.forward(self.network, parameters, self.dense_features(observations))
        return distributions(outputs, self.support)[1] if len(self.support) else outputs

    def dense_features(self, observations: np.ndarray) -> np.ndarray:
        """What `features` gives."""
        if self._is_encoded:
            return observations
        if self.convolutions:
            return self.convolutions.forward(observations)[0]
        values = observations.reshape(len(observations), -1).astype(np.float32)
        return values / np.float32(255) if self.architecture.task.pixels else values

    def draw_noise(self, passes: int) -> np.ndarray:
        """A row of noise for each forward pass, or no rows if there is to be no noise."""
        if not (self._noise_size and self.noise.generator):
            return _NO_NOISE
        return self.noise.draw(passes * self._noise_size).reshape(passes, -1)

    def draw_parameters(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The flat parameters for one forward pass, and the noise in them if there is any."""
        noise = self.draw_noise(passes=1)
        if not len(noise):
            return self.memory, None
        noisy = torch.empty_like(self.flat).numpy()
        dense.add_noise(self.layers, noise[0], self.memory, noisy, False)
        return noisy, noise[0]


class _DenseLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, module: KernelDQN) -> Tensor:
        ctx.module = module
        outputs, ctx.saved = module.dense_forward(features)
        return outputs

    @staticmethod
    def backward(ctx: Any, of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        needs_features = ctx.needs_input_grad[0]
        of_features = ctx.module.dense_backward(ctx.saved, of_outputs, needs_features)
        return torch.from_numpy(of_features) if needs_features else None, None


def _describe(module: DQN) -> dense.Network:
    records: list[tuple[Any, ...]] = []
    width = 0

    def reserve(floats: int) -> int:
        nonlocal width
        start, width = width, width + -(-floats // ALIGNMENT) * ALIGNMENT
        return start

    def add(stack: MLP, source: int) -> int:
        """Describe a stack that reads the layer `source`, and return its last layer."""
        for index, layer in enumerate(stack.children()):
            offsets = {name: one.storage_offset() for name, one in layer.named_parameters()}
            outputs, inputs = layer.get_parameter("weight").shape
            relu = index < stack.hidden_layers
            layer_norm = relu and stack.layer_norm
            to_sigma = offsets.get("weight_sigma", offsets["weight"]) - offsets["weight"]
            shape = (inputs, outputs, source, relu, layer_norm)
            activations = (reserve(outputs), reserve(outputs * layer_norm), reserve(layer_norm))
            records.append((*shape, offsets["weight"], offsets["bias"], to_sigma, *activations))
            source = len(records) - 1
        return source

    shared = add(module.dense, dense.FEATURES)
    value_layer = shared if module.architecture.config.dueling else -1
    if module.has_streams:
        value_layer = add(module.value, shared)
        add(module.advantage, shared)
    layers, architecture = np.array(records, dense.LAYER), module.architecture
    return layers, width, architecture.task.actions, architecture.dense_atoms, value_layer
