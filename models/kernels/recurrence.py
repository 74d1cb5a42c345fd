"""The forward and backward pass of an embedding and its GRU, with no call into PyTorch.

`GRU`, in `models/recurrent.py`, is the definition.
"""

from collections.abc import Callable

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.architecture import Architecture
from qsweep.models.batches import History
from qsweep.models.kernels import dense, gru
from qsweep.models.kernels.dense_network import describe_embedding
from qsweep.models.kernels.matrices import (
    add_linear_gradients,
    empty,
    linear,
    transposed,
    zeros,
)
from qsweep.models.kernels.views import matrix_at

Layers = tuple[dense.Network, int, int, int, int]
"""The embedding, and where the weight and the bias of the GRU's `input` and then of its `recurrent`
layer lie in the flat parameters."""
Unrolled = tuple[np.ndarray, np.ndarray, np.ndarray, gru.Saved]
"""The embedding's outputs and activations, the hidden states, and what the GRU has saved."""
Saved = tuple[np.ndarray, np.ndarray, np.ndarray, int, Unrolled]
"""The observations and starts after the burn-in, each row's place, the tracks, and their pass."""


class KernelRecurrence:
    """The kernels' view of the layers before a recurrent network's dense ones.

    Args:
        offset_of: Gives the offset, among the flat `parameters`, of the parameter with that name.
    """

    def __init__(
        self, architecture: Architecture, offset_of: Callable[[str], int], parameters: np.ndarray
    ) -> None:
        self._parameters = parameters
        self._pixel_scale = np.float32(255) if architecture.task.pixels else None
        self._layers: Layers = (
            describe_embedding(architecture, offset_of),
            offset_of("gru.input.weight"),
            offset_of("gru.input.bias"),
            offset_of("gru.recurrent.weight"),
            offset_of("gru.recurrent.bias"),
        )

    def _flat(self, observations: np.ndarray, rows: int) -> np.ndarray:
        values = np.ascontiguousarray(observations, np.float32).reshape(rows, -1)
        return values / self._pixel_scale if self._pixel_scale else values

    def step(
        self, observations: np.ndarray, hidden_state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's features and its new hidden state, as `GRU.step` gives them."""
        values = self._flat(observations, len(observations))
        return _step(self._layers, self._parameters, values, hidden_state)

    def forward(self, history: History[np.ndarray]) -> tuple[np.ndarray, Saved]:
        """The features, and what `backward` needs unless the history `follows`."""
        features, hidden_state, saved = _forward(
            self._layers,
            self._parameters,
            self._flat(history.tracks, history.starts.size),
            history.starts.ravel(),
            np.ascontiguousarray(history.hidden_state),
            history.place,
            history.burn_in,
        )
        if history.follows:
            features, _ = self.step(history.present, hidden_state)
        return features, saved

    def backward(self, saved: Saved, grad_features: np.ndarray, gradient: np.ndarray) -> None:
        """Add the gradient of the embedding's and the GRU's parameters to the flat `gradient`."""
        _backward(self._layers, self._parameters, saved, grad_features, gradient)


@kernel
def _layer(
    flat: np.ndarray, weight_at: int, bias_at: int, inputs: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The weight and the bias of one of the GRU's two layers, or their gradients."""
    return matrix_at(flat, weight_at, inputs, 3 * width), matrix_at(flat, bias_at, 1, 3 * width)


@kernel
def _unroll(
    layers: Layers,
    parameters: np.ndarray,
    observations: np.ndarray,
    starts: np.ndarray,
    hidden_state: np.ndarray,
) -> Unrolled:
    """Take [time * track] observations through the embedding and the GRU."""
    width = hidden_state.shape[1]
    inputs, activations = dense.forward(layers[0], parameters, observations, np.True_)
    terms = linear(inputs, *_layer(parameters, layers[1], layers[2], inputs.shape[1], width))
    weight, bias = _layer(parameters, layers[3], layers[4], width, width)
    hidden_states, saved = gru.forward(terms, starts, hidden_state, weight, bias)
    return inputs, activations, hidden_states, saved


@kernel
def _picked(
    inputs: np.ndarray, hidden_states: np.ndarray, place: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs beside the hidden states at these places, and those hidden states alone."""
    size = inputs.shape[1]
    width = hidden_states.shape[1]
    features = empty(len(place), size + width)
    picked = empty(len(place), width)
    for row in range(len(place)):
        source = np.uint64(place[row])
        for j in range(size):
            features[row, j] = inputs[source, j]
        beside = features[row, size:]
        for j in range(width):
            beside[j] = picked[row, j] = hidden_states[source, j]
    return features, picked


@kernel
def _step(
    layers: Layers, parameters: np.ndarray, observations: np.ndarray, hidden_state: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    no_starts = np.zeros(len(observations), np.bool_)
    inputs, _, after, _ = _unroll(layers, parameters, observations, no_starts, hidden_state)
    return _picked(inputs, after, np.arange(len(observations)))


@kernel
def _forward(
    layers: Layers,
    parameters: np.ndarray,
    observations: np.ndarray,
    starts: np.ndarray,
    hidden_state: np.ndarray,
    place: np.ndarray,
    burn_in: int,
) -> tuple[np.ndarray, np.ndarray, Saved]:
    """The features and the hidden state at each place, and what `_backward` needs."""
    tracks = len(hidden_state)
    first = burn_in * tracks
    if first:
        warmed = _unroll(layers, parameters, observations[:first], starts[:first], hidden_state)[2]
        hidden_state = warmed[first - tracks :]
    stop = first + (place.max() // tracks + 1) * tracks
    observations = observations[first:stop]
    starts = starts[first:stop]
    unrolled = _unroll(layers, parameters, observations, starts, hidden_state)
    features, picked = _picked(unrolled[0], unrolled[2], place)
    return features, picked, (observations, starts, place, tracks, unrolled)


@kernel
def _backward(
    layers: Layers,
    parameters: np.ndarray,
    saved: Saved,
    grad_features: np.ndarray,
    gradient: np.ndarray,
) -> None:
    observations, starts, place, tracks, unrolled = saved
    inputs, activations, hidden_states, of_gru = unrolled
    size = inputs.shape[1]
    width = hidden_states.shape[1]
    grad_inputs = zeros(len(inputs), size)
    grad_states = zeros(len(inputs), width)
    for row in range(len(place)):
        source = np.uint64(place[row])
        for j in range(size):
            grad_inputs[source, j] += grad_features[row, j]
        beside = grad_features[row, size:]
        for j in range(width):
            grad_states[source, j] += beside[j]

    weight, _ = _layer(parameters, layers[3], layers[4], width, width)
    grad_weight, grad_bias = _layer(gradient, layers[3], layers[4], width, width)
    grad_terms, _ = gru.backward(
        of_gru, starts, tracks, weight, grad_states, grad_weight, grad_bias
    )

    weight, _ = _layer(parameters, layers[1], layers[2], size, width)
    grad_weight, grad_bias = _layer(gradient, layers[1], layers[2], size, width)
    add_linear_gradients(inputs, grad_terms, grad_weight, grad_bias)
    # Autograd adds the two whole gradients, and this order gives its bits.
    through_gru = linear(grad_terms, transposed(weight), zeros(1, size))
    for i in range(grad_inputs.size):
        grad_inputs.flat[i] += through_gru.flat[i]
    dense.backward(
        layers[0], parameters, observations, activations, grad_inputs, gradient, np.False_
    )
