"""The DQN module with its arithmetic done by kernels, on its own parameter memory."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.models.actor import ActingKernel
from qsweep.models.architecture import Architecture
from qsweep.models.dqn import DQN, Inputs
from qsweep.models.heads import MeanHead
from qsweep.models.kernels import dense, q_network
from qsweep.models.kernels.dense_network import describe
from qsweep.models.kernels.fused_losses import distributions
from qsweep.models.kernels.portable_operations import PORTABLE, as_matrix
from qsweep.models.kernels.recurrence import KernelRecurrence
from qsweep.models.kernels.torso import KernelTorso
from qsweep.models.optimizer import flatten
from qsweep.models.torsos import ConvTorso

Saved = tuple[np.ndarray, np.ndarray | None, q_network.Saved]
"""The parameters of a forward pass, their noise, and its inputs and activations."""

_NO_NOISE = np.zeros((0, 0), np.float32)


class KernelDQN(DQN):
    """A `DQN` that takes the kernels' shortcut when it acts, and when its learner updates it.

    Anywhere else, as in a plugin's own backward pass, it runs the module's layers with autograd.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, PORTABLE)
        parameters = [
            param for name, param in self.named_parameters() if not name.startswith("prior.")
        ]
        self.use_flat_params(flatten(parameters))

    def _alike(self, architecture: Architecture) -> DQN:
        return KernelDQN(architecture)

    def __deepcopy__(self, memo: dict[int, Any]) -> DQN:
        """A plain `DQN`, since copied parameters no longer lie in one tensor."""
        plain = memo[id(self)] = DQN.__new__(DQN)
        state = {name: value for name, value in vars(self).items() if name != "kernels"}
        vars(plain).update(copy.deepcopy(state, memo))
        return plain

    def use_flat_params(self, flat_params: Tensor) -> None:
        self.kernels = Kernels(self, flat_params)

    @property
    def acting_kernel(self) -> ActingKernel | None:
        return self.kernels.acting_kernel

    def bypassed_layers(self) -> list[nn.Module]:
        torso = self.torso.modules() if self.torso and self.kernels.convolutions else ()
        gru = self.gru.modules() if self.gru and self.kernels.recurrence else ()
        return [*self.dense_layers, *torso, *gru]

    @contextmanager
    def learning(self) -> Iterator[None]:
        """The context of one update, at whose end kernels finish the backward pass.

        Without a torso, autograd stops at the outputs, since its calls into Python are slow.
        """
        kernels = self.kernels
        leaves = kernels.leaves = []
        try:
            yield
        finally:
            kernels.leaves = None
        for outputs, saved in leaves:
            if outputs.grad is not None:
                kernels.dense_backward(saved, outputs.grad, needs_features=False)

    def forward(self, observations: Inputs) -> Tensor:
        if (
            self.kernels.is_plain
            and isinstance(observations, Tensor)
            and observations.dtype == torch.float32
            and observations.ndim == 2
        ):
            outputs = self.kernels.dense_outputs(observations)
            if outputs is not None:
                # Each view that this skips would cost more than the layers themselves.
                return outputs
        return super().forward(observations)

    def _dense_outputs(self, features: Tensor) -> Tensor:
        outputs = self.kernels.dense_outputs(features)
        if outputs is None:
            return super()._dense_outputs(features)
        return outputs.view(len(outputs), self.architecture.task.actions, -1)

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        kernels = self.kernels
        if kernels.is_whole and not kernels.recurrence:
            return kernels.q_values(kernels.dense_features(observations))
        return super().q_values(observations)

    def q_values_with_state(
        self, observations: np.ndarray, hidden_state: np.ndarray, heads: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        kernels = self.kernels
        if not kernels.recurrence:
            return super().q_values_with_state(observations, hidden_state, heads)
        features, hidden_state = kernels.recurrence.step(observations, hidden_state)
        return kernels.q_values(features), hidden_state


class Kernels:
    """The kernels' view of a network whose parameters lie in `flat_params`."""

    def __init__(self, module: DQN, flat_params: Tensor) -> None:
        architecture = module.architecture
        task = module.architecture.task
        self._flat = flat_params
        self._noise = module.noise
        self._task = task
        smoothing = None if module.smoothing is None else module.smoothing.numpy()

        def offset_of(name: str) -> int:
            return int(module.get_parameter(name).storage_offset())

        self.network = describe(architecture, offset_of, smoothing)
        self.flat_params = flat_params.numpy()
        self.layers = self.network[0][0]
        self.convolutions = None
        if isinstance(module.torso, ConvTorso):
            self.convolutions = KernelTorso(module.torso, task.observation_shape, self.flat_params)
        has_known_torso = module.torso is None or self.convolutions is not None
        has_known_head = not isinstance(module.head, MeanHead)
        self.recurrence = None
        if architecture.is_dense_after_gru and has_known_head:
            self.recurrence = KernelRecurrence(architecture, offset_of, self.flat_params)
        self.front: Any = self.convolutions or self.recurrence
        """The kernels that give the dense layers their features, if any do."""
        is_dense = has_known_torso and has_known_head and architecture.is_dense
        self.is_whole = is_dense or self.recurrence is not None
        """Whether kernels alone lead from observations to Q-values."""
        self.support = getattr(module.head, "support", torch.zeros(0)).numpy()
        """C51's atoms, or an empty array for any other head."""
        units = int(self.layers["inputs"].sum() + self.layers["outputs"].sum())
        self._noise_size = units if architecture.config.noisy else 0
        self.is_plain = architecture.is_plain
        self.acting_kernel: ActingKernel | None = None
        if architecture.is_flat_and_dense and not architecture.config.noisy:
            self.acting_kernel = partial(q_network.act, *self.network, self.flat_params)
        self._anchor = next(module.dense_layers[-1].parameters())
        """One parameter, which tells whether the dense layers need a gradient."""
        self.leaves: list[tuple[Tensor, Saved]] | None = None
        """The outputs whose gradients have yet to pass the dense layers. None between updates."""

    def dense_outputs(self, features: Tensor) -> Tensor | None:
        """The [row, action * atom] outputs, or None if autograd must see each layer."""
        if not (torch.is_grad_enabled() and (features.requires_grad or self._anchor.requires_grad)):
            parameters, _ = self.draw_parameters()
            outputs = q_network.outputs_of(*self.network, parameters, as_matrix(features))
            return torch.from_numpy(outputs)
        if self.leaves is None:
            return None
        if features.requires_grad:
            if self._task.table:
                return None  # The kernels of a table give no gradient for its cells.
            return _DenseLayers.apply(features, self)
        leaf, saved = self.dense_forward(features)
        self.leaves.append((leaf.requires_grad_(), saved))
        return leaf.clone()  # An objective may write into it, which a leaf forbids.

    def dense_forward(self, features: Tensor) -> tuple[Tensor, Saved]:
        """The dense layers' outputs, and what `dense_backward` needs."""
        parameters, noise = self.draw_parameters()
        outputs, activations = q_network.forward(
            *self.network, parameters, as_matrix(features), True
        )
        return torch.from_numpy(outputs), (parameters, noise, activations)

    def dense_backward(
        self, saved: Saved, grad_outputs: Tensor, needs_features: bool
    ) -> np.ndarray:
        """Add the layers' gradients to the flat one, of which their parameters' are views."""
        assert self._flat.grad is not None
        parameters, noise, activations = saved
        total = self._flat.grad.numpy()
        gradient = total if noise is None else np.zeros_like(total)
        slopes = as_matrix(grad_outputs)
        grad_features = q_network.backward(
            *self.network, parameters, activations, slopes, gradient, needs_features
        )
        if noise is not None:
            dense.add_noise(self.layers, noise, total, gradient, True)
        return grad_features

    def q_values(self, features: np.ndarray) -> np.ndarray:
        """The [row, action] Q-values of these `dense_features`, for a network that `is_whole`."""
        parameters = self.draw_parameters()[0] if self._noise_size else self.flat_params
        outputs = q_network.outputs_of(*self.network, parameters, features)
        return distributions(outputs, self.support)[1] if len(self.support) else outputs

    def dense_features(self, observations: Any) -> np.ndarray:
        """The input of the dense layers, as `DQN.features` gives it."""
        if self.front:
            return self.front.forward(observations)[0]
        if observations.ndim == 2 and observations.dtype == np.float32:
            return observations
        values = observations.reshape(len(observations), -1).astype(np.float32)
        return values / np.float32(255) if self._task.pixels else values

    def draw_noise(self, passes: int) -> np.ndarray:
        """A row of noise for each forward pass, or no rows if there is to be no noise."""
        if not (self._noise_size and self._noise.generator):
            return _NO_NOISE
        return self._noise.draw(passes * self._noise_size).reshape(passes, -1)

    def draw_parameters(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The flat parameters for one forward pass, and the noise in them if there is any."""
        noise = self.draw_noise(passes=1)
        if not len(noise):
            return self.flat_params, None
        noisy = torch.empty_like(self._flat).numpy()
        dense.add_noise(self.layers, noise[0], self.flat_params, noisy, False)
        return noisy, noise[0]


class _DenseLayers(torch.autograd.Function):
    """All the dense layers as one autograd function, for features that need a gradient."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, kernels: Kernels) -> Tensor:
        ctx.kernels = kernels
        outputs, ctx.saved = kernels.dense_forward(features)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        needs_features = ctx.needs_input_grad[0]
        grad_features = ctx.kernels.dense_backward(ctx.saved, grad_outputs, needs_features)
        if not needs_features:
            return None, None
        return torch.from_numpy(grad_features), None
