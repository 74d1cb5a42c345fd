"""The Q-network, which is made of these parts. All but the last two are optional.

    torso -> embedding -> GRU -> IQN's quantile levels -> dense layers -> head

An ensemble adds a fixed prior to the dense layers' outputs. The network works in its own units, and
its `scaling` says how those relate to the task's.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.errors import UserError
from qsweep.models.architecture import Architecture
from qsweep.models.batches import History, Weights
from qsweep.models.config import PRIOR_SCALE
from qsweep.models.heads import CategoricalHead, dueling, make_head
from qsweep.models.layers import MLP, LevelEmbedding, Noise, initialise
from qsweep.models.operations import TORCH, Operations
from qsweep.models.recurrent import GRU
from qsweep.models.scaling import Scaling
from qsweep.models.torsos import make_torso, run_torso

Inputs = Tensor | History[Tensor]
"""Encoded observations. A recurrent network needs their history."""


class DQN(nn.Module):
    """The Q-network, from a batch of encoded observations to [row, action] Q-values.

    Its parameters hold nothing meaningful until `initialise` or `load_weights` is called.
    """

    def __init__(self, architecture: Architecture, ops: Operations = TORCH) -> None:
        super().__init__()
        config, task, widths = architecture.config, architecture.task, architecture.widths
        self.architecture, self.ops, self.noise = architecture, ops, Noise()
        self.has_streams = "value" in widths
        style = (ops, self.noise if config.noisy else None, config.layer_norm)

        self.torso = make_torso(config, task, ops)
        embedded, hidden_state_size = architecture.embedding_widths, architecture.hidden_state_size
        self.embedding = MLP(embedded, ops, None, config.layer_norm, ends_hidden=True)
        self.gru = GRU(embedded[-1], hidden_state_size, ops) if hidden_state_size else None
        self.levels = None
        if config.distribution == "iqn":
            self.levels = LevelEmbedding(widths["dense"][0], config.atoms, ops, self.noise)
        self.dense = MLP(widths["dense"], *style, ends_hidden=self.has_streams)
        if self.has_streams:
            self.value = MLP(widths["value"], *style)
            self.advantage = MLP(widths["advantage"], *style)
        self.head, self.scaling = make_head(config, ops), Scaling(architecture)
        self.prior = None
        if architecture.prior:
            self.prior = self._alike(architecture.prior).requires_grad_(False)

    def _alike(self, architecture: Architecture) -> "DQN":
        return DQN(architecture, self.ops)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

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
        return self.dense(self.features(observations), self.dense.hidden_layers).float()

    def forward(self, observations: Inputs) -> Tensor:
        return self.head.expectation(self.distribution(observations))

    def distribution(self, observations: Inputs) -> Tensor:
        """[row, action, atom] quantiles, probabilities, or the Q-values of each head."""
        return self.head.distribution(self.outputs(observations))

    def outputs(self, observations: Inputs, levels: Tensor | None = None) -> Tensor:
        """The [row, action, atom] outputs, which for C51 are logits.

        IQN gives the quantiles at these `levels`, or at ones that it draws itself.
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
        features = self.embedding(run_torso(self.torso, observations, self.architecture.in_bf16))
        # The layer after a bf16 torso is in bf16 too, if it is a hidden one.
        feeds_hidden = self.has_streams or self.dense.hidden_layers
        return (
            features
            if feeds_hidden and self.levels is None and self.gru is None
            else features.float()
        )

    def _read_out(self, features: Tensor, present: Tensor, levels: Tensor | None = None) -> Tensor:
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
        atoms = self.architecture.dense_atoms
        if self.has_streams:
            shared = self.dense(features)
            value, advantages = self.value(shared), self.advantage(shared)
            return dueling(value, advantages.unflatten(1, (-1, atoms)), self.ops)
        outputs = self.dense(features).unflatten(1, (-1, atoms))
        if self.architecture.config.dueling:
            return dueling(outputs[:, 0], outputs[:, 1:], self.ops)
        return outputs

    def use_flat_params(self, flat_params: Tensor) -> None:
        """Be told that the parameters now lie in this tensor, which only the kernels care about."""

    def bypassed_layers(self) -> list[nn.Module]:
        """Those that kernels compute without calling them, and so without their hooks."""
        return []

    def learning(self) -> AbstractContextManager[None]:
        """The context of one update's forward and backward pass, which the kernels speed up."""
        return nullcontext()

    def rescale(self, ratio: float) -> None:
        """Keep the Q-values in the task's units as they were, after the rewards' scale has moved.

        This is the output-preserving step of Pop-Art (van Hasselt et al. 2016). It does not reach a
        mixer, a prior of the default size or a range of C51's that has widened, which must relearn.
        """
        if isinstance(self.head, CategoricalHead):
            self.head.fit_support(self.scaling)
        elif ratio != 1:
            for stack in (self.value, self.advantage) if self.has_streams else (self.dense,):
                for parameter in list(stack)[-1].parameters():
                    parameter.detach().mul_(ratio)

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """What `forward` gives, from NumPy to NumPy."""
        with torch.no_grad():
            return self(torch.from_numpy(observations).to(self.device)).cpu().numpy()

    def q_values_with_state(
        self, observations: np.ndarray, hidden_state: np.ndarray, heads: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One `step`, from NumPy to NumPy. With `heads`, each row follows one of an ensemble's."""
        with torch.no_grad():
            device = self.device
            inputs = (torch.from_numpy(array).to(device) for array in (observations, hidden_state))
            distribution, after = self.step(*inputs)
            if heads is None:
                q_values = self.head.expectation(distribution).cpu().numpy()
            else:
                q_values = distribution.cpu().numpy()[np.arange(len(after)), :, heads]
        return np.ascontiguousarray(q_values), after.cpu().numpy()

    @contextmanager
    def without_noise(self) -> Iterator[None]:
        generator, self.noise.generator = self.noise.generator, None
        try:
            yield
        finally:
            self.noise.generator = generator

    def initialise(self, generator: np.random.Generator) -> Self:
        config, task = self.architecture.config, self.architecture.task
        if ":" in config.torso:
            # A user's torso draws its weights as it is built, in whatever way it likes.
            torso = make_torso(config, task, self.ops, seed=int(generator.integers(2**62)))
            assert torso is not None and self.torso is not None
            load_weights(self.torso, weights_of(torso))
        for part in self.children():
            if part is self.prior:
                part.initialise(generator)
            elif not (part is self.torso and ":" in config.torso):
                initialise(part, generator, config)
        self.rescale(1)
        return self

    def shapes(self) -> dict[str, tuple[int, ...]]:
        arrays = _stored(self) | self.scaling.arrays()
        return {name: tuple(array.shape) for name, array in arrays.items()}

    def weights(self) -> Weights:
        scales = {name: array.copy() for name, array in self.scaling.arrays().items()}
        return weights_of(self) | scales

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> Self:
        load_weights(self, weights)
        for name, array in self.scaling.arrays().items():
            array[...] = weights[name]
        self.rescale(1)
        return self


def _stored(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and real-valued buffers, but for C51's support, which follows from the scaling."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return {
        n: tensor for n, tensor in tensors if tensor.is_floating_point() and n != "head.support"
    }


def weights_of(module: nn.Module) -> Weights:
    return {name: tensor.numpy(force=True).copy() for name, tensor in _stored(module).items()}


def load_weights(module: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    for name, tensor in _stored(module).items():
        tensor.detach().copy_(torch.from_numpy(np.asarray(weights[name])))
