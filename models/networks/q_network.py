"""The Q-network: an optional torso, dense layers, and a plain, dueling or distributional head."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from qsweep.errors import UserError
from qsweep.models.networks.dense import DensePlan, DenseStack, Tape
from qsweep.models.networks.layout import ALIGNMENT_FLOATS, Layout, round_up
from qsweep.models.networks.mixers import hypernetwork_plan, make_mixer
from qsweep.models.networks.torsos import make_torso, run_torso, torso_tensors, uses_bf16
from qsweep.models.settings import ModelSettings
from qsweep.models.task import Task

Weights = dict[str, np.ndarray]
"""One member's weights by name."""


class Architecture:
    """The shapes of a network, which allocate nothing but the torso."""

    def __init__(self, settings: ModelSettings, task: Task, mixer: str = "independent") -> None:
        self.settings, self.task, self.mixer = settings, task, mixer
        self.atoms = 1 if settings.distribution == "none" else settings.atoms
        torso = make_torso(settings, task)
        self.has_torso = torso is not None
        self.in_bf16 = self.has_torso and uses_bf16(settings)
        if settings.precision == "bf16" and torso is None:
            raise UserError("model.precision: bf16 needs a torso; small dense layers gain nothing.")
        features = math.prod(task.observation_shape) if torso is None else self._features(torso)
        # The value is one more row of the advantages' layer: a layer of width 1 batches badly.
        outputs = (task.actions + settings.dueling) * self.atoms
        self.dense = DensePlan(
            "dense",
            (features, *settings.hidden, outputs),
            settings.layer_norm,
            settings.noisy,
            first_in_bf16=self.in_bf16 and bool(settings.hidden),
        )
        self._plans = [self.dense, *([hypernetwork_plan(task)] if mixer == "qmix" else [])]
        tensors = {} if torso is None else torso_tensors(torso)
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        for plan in self._plans:
            shapes |= plan.shapes()
        self.layout = Layout(shapes)

    def _features(self, torso: torch.nn.Module) -> int:
        blank = np.zeros((2, *self.task.observation_shape), self.task.observation_dtype)
        try:
            return run_torso(torso, torch.from_numpy(blank), self.in_bf16).shape[1]
        except Exception as error:
            raise UserError(
                f"model.torso: {self.settings.torso} cannot take observations of shape "
                f"{list(self.task.observation_shape)}: {error}"
            ) from error

    def initial_weights(self, stream: np.random.Generator) -> Weights:
        settings = self.settings
        torso = make_torso(settings, self.task, seed=int(stream.integers(2**62)))
        tensors = {} if torso is None else torso_tensors(torso)
        weights = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
        for plan in self._plans:
            weights |= plan.initial_values(
                stream, settings.init_std, settings.init_bias, settings.noisy_sigma
            )
        return weights

    def build(self, members: Sequence[Mapping[str, np.ndarray]], device: str = "cpu") -> "QNetwork":
        rows = self.layout.zeros(len(members))
        for name, view in self.layout.views(rows).items():
            view.numpy()[:] = [weights[name] for weights in members]
        return QNetwork(self, rows.to(device))


class QNetwork:
    """Works on `rows`, [member, weight], in place. A network with a torso has one member."""

    def __init__(self, architecture: Architecture, rows: Tensor) -> None:
        self.architecture, self.rows = architecture, rows
        settings, task = architecture.settings, architecture.task
        self._weights = architecture.layout.views(rows)
        self.dense = DenseStack(architecture.dense, self._weights)
        self.mixer = make_mixer(architecture.mixer, task, self._weights)
        self.support = torch.linspace(
            settings.value_min, settings.value_max, architecture.atoms, device=rows.device
        )
        self._torso = make_torso(settings, task)
        self._trained: dict[str, Tensor] = {}
        if self._torso is not None:
            assert len(rows) == 1, "members with a torso train one after another"
            for name, tensor in torso_tensors(self._torso.to(rows.device)).items():
                tensor.data = self._weights[name][0]
                if tensor.requires_grad:
                    self._trained[name] = tensor

    def copy(self) -> "QNetwork":
        return QNetwork(self.architecture, self.rows.clone())

    def weights(self, member: int) -> Weights:
        return {name: view[member].cpu().numpy().copy() for name, view in self._weights.items()}

    def inputs(self, observations: np.ndarray) -> Tensor:
        """Observations, under any leading axes, as `forward` takes them."""
        tensor = torch.from_numpy(observations)
        if self._torso is not None:
            return tensor.to(self.rows.device)
        # A copy, because NumPy does not align its arrays as torch does.
        tensor = tensor.to(self.rows.device, torch.float32, copy=True)
        if self.architecture.task.pixels:
            tensor.div_(255)
        return tensor.flatten(-len(self.architecture.task.observation_shape))

    def forward(self, inputs: Tensor, tape: Tape | None = None) -> Tensor:
        """[member, row, ...] to [member, row, action, atom]. Give a tape to call `backward`."""
        architecture = self.architecture
        if self._torso is not None:
            with torch.set_grad_enabled(tape is not None):
                features = run_torso(self._torso, inputs[0], architecture.in_bf16)
            if tape is not None:
                tape.append(features)
            inputs = features.detach().unsqueeze(0)
            if not architecture.dense.first_in_bf16:
                inputs = inputs.float()
        return self.head(self.dense.forward(inputs, tape))

    def head(self, last_layer: Tensor) -> Tensor:
        outputs = last_layer.view(*last_layer.shape[:-1], -1, self.architecture.atoms)
        if not self.architecture.settings.dueling:
            return outputs
        value, advantages = outputs[..., :1, :], outputs[..., 1:, :]  # Wang et al. 2016
        return advantages + (value - advantages.mean(-2, keepdim=True))

    def backward(self, tape: Tape, slope: Tensor, gradients: Mapping[str, Tensor]) -> None:
        """Write the gradients of a loss whose gradient in the outputs is `slope`."""
        if self.architecture.settings.dueling:
            of_value = slope.sum(2, keepdim=True)
            slope = torch.cat([of_value, slope - of_value / slope.shape[2]], 2)
        slope = self.dense.backward(tape, slope.flatten(2), gradients, bool(self._trained))
        if self._trained:
            features = tape.pop()
            # A scalar with the same gradients: given a slope instead, autograd imports sympy.
            scalar = (features * slope[0].to(features.dtype)).sum()
            trained = list(self._trained.values())
            found = torch.autograd.grad(scalar, trained, materialize_grads=True)
            for name, gradient in zip(self._trained, found, strict=True):
                gradients[name][0].copy_(gradient)

    def expectation(self, outputs: Tensor) -> Tensor:
        """[..., action, atom] outputs as [..., action] Q-values."""
        distribution = self.architecture.settings.distribution
        if distribution == "c51":
            return (outputs.softmax(-1) * self.support).sum(-1)
        return outputs.mean(-1) if distribution == "quantile" else outputs.squeeze(-1)

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """[member, ..., *observation] to [member, ..., action]."""
        shape = self.architecture.task.observation_shape
        leading = observations.shape[: -len(shape)]
        count = math.prod(leading[1:])
        rows = observations.reshape(leading[0], count, *shape)
        if count % ALIGNMENT_FLOATS and self._torso is None:
            # Blank rows cost less than the member-by-member products that odd sizes need.
            rows = np.zeros((leading[0], round_up(count, ALIGNMENT_FLOATS), *shape), rows.dtype)
            rows[:, :count] = observations.reshape(leading[0], count, *shape)
        values = self.expectation(self.forward(self.inputs(rows))).cpu().numpy()
        return values[:, :count].reshape(*leading, -1)
