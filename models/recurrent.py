"""The GRU, which gives a network a hidden state."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.models.batches import History
from qsweep.models.config import ModelConfig
from qsweep.models.layers import Linear
from qsweep.models.operations import Operations

KEEP_BIAS = 1.0
"""What is added to the update gate's initial bias, half in each of its two layers. The gate then
starts out keeping most of the state, so that gradients reach further back."""


class _Gates(Linear):
    """Gives the terms of the reset gate, the update gate and the candidate, side by side."""

    def initial_values(
        self, generator: np.random.Generator, config: ModelConfig
    ) -> dict[str, np.ndarray]:
        values = super().initial_values(generator, config)
        values["bias"].reshape(3, -1)[1] += KEEP_BIAS / 2
        return values


class GRU(nn.Module):
    """A gated recurrent unit (Cho et al. 2014), with the equations of `torch.nn.GRU`.

    It gives its input beside its state, so that later layers need not find the present in both.
    """

    def __init__(self, inputs: int, width: int, ops: Operations) -> None:
        super().__init__()
        self.ops = ops
        self.input = _Gates(inputs, 3 * width, ops, None)
        self.recurrent = _Gates(width, 3 * width, ops, None)

    def unroll(self, inputs: Tensor, starts: Tensor, hidden_state: Tensor) -> Tensor:
        """The [time * track, unit] hidden state after each input.

        Args:
            inputs: The [time * track, feature] inputs.
            starts: The [time, track] flags of the steps before which the hidden state is cleared.
            hidden_state: The [track, unit] hidden state before the first step.
        """
        terms = self.input(inputs).unflatten(0, starts.shape)
        weight = self.recurrent.weight
        bias = self.recurrent.bias
        return self.ops.gru(terms, starts, hidden_state, weight, bias).flatten(0, 1)

    def step(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's output and its new hidden state."""
        no_starts = hidden_state.new_zeros((1, hidden_state.shape[0]), dtype=torch.bool)
        hidden_state = self.unroll(inputs, no_starts, hidden_state)
        return torch.cat([inputs, hidden_state], 1), hidden_state

    def forward(self, history: History[Tensor], embed: Callable[[Tensor], Tensor]) -> Tensor:
        """Each row's output. `embed` turns observations into this unit's inputs."""
        hidden_state = history.hidden_state
        # Without a gradient to stop, the burn-in needs no pass of its own.
        first = history.burn_in if torch.is_grad_enabled() else 0
        if first:
            with torch.no_grad():
                inputs = embed(history.tracks[:first].flatten(0, 1))
                hidden_states = self.unroll(inputs, history.starts[:first], hidden_state)
                hidden_state = hidden_states[-len(hidden_state) :]
        inputs = embed(history.tracks[first:].flatten(0, 1))
        hidden_states = self.unroll(inputs, history.starts[first:], hidden_state)
        place = history.place + (history.burn_in - first) * len(hidden_state)
        if history.follows:
            return self.step(embed(history.present), hidden_states.index_select(0, place))[0]
        return torch.cat([inputs, hidden_states], 1).index_select(0, place)
