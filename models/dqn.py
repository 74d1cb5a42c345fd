"""The Q-network, which is made of these parts. All but the last two are optional.

    torso -> embedding -> GRU -> IQN's quantile levels -> dense layers -> head

A history joins the torso's features. With the `rows` torso, the dense layers score one row at a
time. Their outputs are smoothed for an ordered action, and an ensemble adds a fixed prior to them.
The network works in its own units, and its `scaling` says how those relate to the task's.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.errors import UserError
from qsweep.models.actor import ActingKernel
from qsweep.models.architecture import Architecture
from qsweep.models.batches import History, Weights
from qsweep.models.config import PRIOR_SCALE
from qsweep.models.heads import CategoricalHead, dueling, make_head
from qsweep.models.layers import MLP, LevelEmbedding, Noise, initialise
from qsweep.models.operations import TORCH, Operations
from qsweep.models.recurrent import GRU
from qsweep.models.rows import row_inputs, row_values
from qsweep.models.scaling import Scaling
from qsweep.models.smoothing import smoothing_matrix
from qsweep.models.torsos import make_torso, run_torso

DERIVED_BUFFERS = ("head.support", "smoothing")

Inputs = Tensor | History[Tensor]
"""Encoded observations. A recurrent network needs their history."""


class DQN(nn.Module):
    """The Q-network, from a batch of encoded observations to [row, action] Q-values.

    Its parameters hold nothing meaningful until `initialise` or `load_weights` is called.
    """

    smoothing: Tensor | None

    def __init__(self, architecture: Architecture, ops: Operations = TORCH) -> None:
        super().__init__()
        config = architecture.config
        task = architecture.task
        widths = architecture.widths
        self.architecture = architecture
        self.ops = ops
        self.noise = Noise()
        self.has_streams = "value" in widths
        """Whether the value and the advantages each have dense layers of their own."""
        noise = self.noise if config.noisy else None
        layer_norm = config.layer_norm

        self.torso = make_torso(config, task, ops)
        embedded = architecture.embedding_widths
        hidden_state_size = architecture.hidden_state_size
        self.embedding = MLP(embedded, ops, None, layer_norm, ends_hidden=True)
        self.gru = GRU(embedded[-1], hidden_state_size, ops) if hidden_state_size else None
        self.levels = None
        if config.distribution == "iqn":
            self.levels = LevelEmbedding(widths["dense"][0], config.atoms, ops, self.noise)
        self.dense = MLP(widths["dense"], ops, noise, layer_norm, ends_hidden=self.has_streams)
        if self.has_streams:
            self.value = MLP(widths["value"], ops, noise, layer_norm)
            self.advantage = MLP(widths["advantage"], ops, noise, layer_norm)
        smoothing = torch.eye(task.actions) if task.ordered_parts else None
        self.register_buffer("smoothing", smoothing, persistent=False)
        self.head = make_head(config, ops)
        self.scaling = Scaling(architecture)
        self.prior = None
        if architecture.prior:
            self.prior = self._alike(architecture.prior).requires_grad_(False)

    def _alike(self, architecture: Architecture) -> "DQN":
        """Build another network with the same kind of arithmetic, to serve as the prior."""
        return DQN(architecture, self.ops)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def acting_kernel(self) -> ActingKernel | None:
        """The kernel by which an `Actor` acts in one call. PyTorch's own layers have none."""
        return None

    @property
    def dense_layers(self) -> list[nn.Module]:
        """The linear layers, from the first after any torso to those that give the outputs."""
        streams = [*self.value, *self.advantage] if self.has_streams else []
        return [*self.embedding, *self.dense, *streams]

    @property
    def last_hidden_size(self) -> int:
        return self.architecture.widths["dense"][self.dense.hidden_layers]

    def last_hidden(self, observations: Inputs) -> Tensor:
        """The [row, unit] activations of the last hidden layer that all outputs share."""
        return self.hidden(self.features(observations), self.dense.hidden_layers)

    def hidden(self, features: Tensor, depth: int) -> Tensor:
        """The activations after `depth` dense layers. A table's are the mean over its rows."""
        task = self.architecture.task
        if not task.table:
            return self.dense(features, depth).float()
        by_row = self.dense(row_inputs(features, task, self.ops)[0], depth)
        return self.ops.mean(by_row.unflatten(0, (-1, task.actions)).mT)

    def forward(self, observations: Inputs) -> Tensor:
        return self.head.expectation(self.distribution(observations))

    def distribution(self, observations: Inputs) -> Tensor:
        """[row, action, atom] quantiles, probabilities, or the Q-values of each head."""
        return self.head.distribution(self.outputs(observations))

    def outputs(self, observations: Inputs, levels: Tensor | None = None) -> Tensor:
        """The [row, action, atom] outputs, which for C51 are logits.

        Args:
            observations: Encoded observations, or their `History` for a recurrent network.
            levels: The levels at which IQN gives its quantiles. Without them, it draws its own.
        """
        present = observations.present if isinstance(observations, History) else observations
        return self._read_out(self.features(observations), present, levels)

    def step(self, observations: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """The `distribution` at one step of each row's episode, and the hidden state after it.

        That is [row, unit], and zeros at an episode's start. Without a GRU it has no units.
        """
        features = self._embed(observations)
        if self.gru is not None:
            features, hidden_state = self.gru.step(features, hidden_state)
        return self.head.distribution(self._read_out(features, observations)), hidden_state

    def features(self, observations: Inputs) -> Tensor:
        """The [row, feature] output of the torso, the embedding and the GRU, where they exist."""
        if isinstance(observations, History):
            assert self.gru is not None
            return self.gru(observations, self._embed)
        if self.gru is not None:
            raise UserError(
                "A recurrent network cannot value bare observations. Give it the `History` that a "
                "batch holds, or call `step` with its hidden_state."
            )
        return self._embed(observations)

    def _embed(self, observations: Tensor) -> Tensor:
        if self.torso is None:
            values = observations.float().flatten(1)
            return self.embedding(values / 255 if self.architecture.task.pixels else values)
        architecture = self.architecture
        if architecture.history:
            size = architecture.task.observation_shape[0]
            present = run_torso(self.torso, observations[:, :size], architecture.in_bf16)
            return self.embedding(torch.cat([present.float(), observations[:, size:]], 1))
        features = self.embedding(run_torso(self.torso, observations, architecture.in_bf16))
        # The layer after a bf16 torso is in bf16 too, if it is a hidden one.
        feeds_hidden = self.has_streams or self.dense.hidden_layers > 0
        if feeds_hidden and self.levels is None and self.gru is None:
            return features
        return features.float()

    def _read_out(self, features: Tensor, present: Tensor, levels: Tensor | None = None) -> Tensor:
        """The outputs for these features. An ensemble's prior reads the `present` observations."""
        if self.levels is not None:
            levels = self.levels.draw() if levels is None else levels
            quantiles = self._dense_outputs(self.levels.modulate(features, levels))
            return quantiles.squeeze(2).unflatten(0, (-1, levels.shape[0])).mT
        outputs = self._dense_outputs(features)
        if self.prior is None:
            return outputs
        prior_scale = self.scaling.scaled(self.architecture.config.prior_scale, PRIOR_SCALE)
        return outputs + prior_scale * self.prior.outputs(present)

    def _dense_outputs(self, features: Tensor) -> Tensor:
        """The [row, action, atom] outputs of the dense layers, with any table or smoothing."""
        architecture = self.architecture
        if architecture.task.table:
            inputs, used = row_inputs(features, architecture.task, self.ops)
            return row_values(self.dense(inputs), used, architecture.config.dueling, self.ops)
        outputs = self._unsmoothed(features)
        if self.smoothing is None:
            return outputs
        by_atom = outputs.mT
        no_bias = self.smoothing.new_zeros(len(self.smoothing))
        smoothed = self.ops.linear(by_atom.flatten(0, 1), self.smoothing.T, no_bias)
        return smoothed.unflatten(0, (-1, architecture.dense_atoms)).mT

    def _unsmoothed(self, features: Tensor) -> Tensor:
        atoms = self.architecture.dense_atoms
        if not self.architecture.has_dense_layers:
            return features.unsqueeze(2)
        if self.has_streams:
            shared = self.dense(features)
            value = self.value(shared)
            advantages = self.advantage(shared)
            return dueling(value, advantages.unflatten(1, (-1, atoms)), self.ops)
        outputs = self.dense(features).unflatten(1, (-1, atoms))
        if self.architecture.config.dueling:
            return dueling(outputs[:, 0], outputs[:, 1:], self.ops)
        return outputs

    def use_flat_params(self, flat_params: Tensor) -> None:
        """Note that the parameters now lie in this tensor, which only the kernels care about."""

    def bypassed_layers(self) -> list[nn.Module]:
        """The layers that kernels compute without calling them, and so without their hooks."""
        return []

    def learning(self) -> AbstractContextManager[None]:
        """The context of one update's forward and backward pass, which the kernels speed up."""
        return nullcontext()

    def rescale(self, ratio: float) -> None:
        """Keep the Q-values in the task's units as they were, after the rewards' scale has moved.

        This is the output-preserving step of Pop-Art (van Hasselt et al. 2016). It does not reach a
        mixer, a prior of the default size, a range of C51's that has widened, the gain of ordered
        actions or a torso that gives the Q-values, which must relearn.

        Args:
            ratio: The new factor of the rewards, divided by the old one.
        """
        if self.smoothing is not None and self.scaling.smoothing_gain is not None:
            matrix = smoothing_matrix(self.architecture.task, self.scaling.smoothing_gain.item())
            self.smoothing.copy_(torch.from_numpy(matrix))
        if isinstance(self.head, CategoricalHead):
            self.head.fit_support(self.scaling)
        elif ratio != 1 and self.architecture.has_dense_layers:
            output_stacks = (self.value, self.advantage) if self.has_streams else (self.dense,)
            for stack in output_stacks:
                output_layer = list(stack)[-1]
                for parameter in output_layer.parameters():
                    parameter.detach().mul_(ratio)

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """The Q-values that `forward` gives, from NumPy to NumPy."""
        with torch.no_grad():
            return self(torch.from_numpy(observations).to(self.device)).cpu().numpy()

    def q_values_with_state(
        self, observations: np.ndarray, hidden_state: np.ndarray, heads: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Q-values and the hidden state after one `step`, from NumPy to NumPy.

        Args:
            observations: Each row's encoded observation.
            hidden_state: The [row, unit] hidden state before the step.
            heads: The head of an ensemble that each row follows, or None for the mean of all.
        """
        with torch.no_grad():
            device = self.device
            distribution, next_hidden_state = self.step(
                torch.from_numpy(observations).to(device), torch.from_numpy(hidden_state).to(device)
            )
            if heads is None:
                q_values = self.head.expectation(distribution).cpu().numpy()
            else:
                q_values = distribution.cpu().numpy()[np.arange(len(next_hidden_state)), :, heads]
        return np.ascontiguousarray(q_values), next_hidden_state.cpu().numpy()

    @contextmanager
    def without_noise(self) -> Iterator[None]:
        """A context in which noisy layers use their mean weights, and IQN uses fixed levels."""
        generator = self.noise.generator
        self.noise.generator = None
        try:
            yield
        finally:
            self.noise.generator = generator

    def initialise(self, generator: np.random.Generator) -> Self:
        """Draw new weights for every layer, and return the network."""
        config = self.architecture.config
        task = self.architecture.task
        has_users_torso = ":" in config.torso
        if has_users_torso:
            # A user's torso draws its weights as it is built, in whatever way it likes.
            torso = make_torso(config, task, self.ops, seed=int(generator.integers(2**62)))
            assert torso is not None and self.torso is not None
            load_weights(self.torso, weights_of(torso))
        for part in self.children():
            if part is self.prior:
                part.initialise(generator)
            elif not (part is self.torso and has_users_torso):
                initialise(part, generator, config)
        self.rescale(1)
        return self

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array that `weights` gives, by name."""
        arrays = _stored(self) | self.scaling.arrays()
        return {name: tuple(array.shape) for name, array in arrays.items()}

    def weights(self) -> Weights:
        """A copy of the network's weights and of its scaling's statistics, by name."""
        scales = {name: array.copy() for name, array in self.scaling.arrays().items()}
        return weights_of(self) | scales

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> Self:
        """Copy in what `weights` gave, and return the network."""
        load_weights(self, weights)
        for name, array in self.scaling.arrays().items():
            array[...] = weights[name]
        self.rescale(1)
        return self


def _stored(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and real-valued buffers, but for those that follow from the params or scaling."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return {
        name: tensor
        for name, tensor in tensors
        if tensor.is_floating_point() and name not in DERIVED_BUFFERS
    }


def weights_of(module: nn.Module) -> Weights:
    """A copy of the module's parameters and real-valued buffers, by name."""
    return {name: tensor.numpy(force=True).copy() for name, tensor in _stored(module).items()}


def load_weights(module: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Copy arrays into the tensors that `weights_of` names. Any other array is ignored."""
    for name, tensor in _stored(module).items():
        tensor.detach().copy_(torch.from_numpy(np.asarray(weights[name])))
