"""The forward and backward pass of all of a DQN's dense layers, over its flat parameters."""

from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.matrices import (
    add_linear_gradients,
    empty,
    matmul,
    transpose,
    transposed,
    zeros,
)
from qsweep.models.kernels.rowwise import keep_where_positive, layer_norm, layer_norm_backward
from qsweep.models.kernels.views import borrowed, matrix_at

F32 = np.float32
FEATURES = -1
"""The `source` of a layer that reads the network's input."""

LAYER = np.dtype(
    [
        ("inputs", np.int64),
        ("outputs", np.int64),
        ("source", np.int64),  # The layer whose output this one reads.
        ("relu", np.int64),
        ("layer_norm", np.int64),
        ("weight", np.int64),  # This and the next two are offsets into the flat parameters.
        ("bias", np.int64),
        ("to_sigma", np.int64),  # How much further on a noisy layer's sigmas lie.
        ("output", np.int64),  # This and the next two are offsets into the activations, by row.
        ("sums", np.int64),  # LayerNorm normalises these in place. Without it, they are the output.
        ("scale", np.int64),
    ]
)
"""The record that describes one dense layer to the kernels."""


Network = tuple[np.ndarray, int, int, int, int]
"""A network's dense layers, as the kernels take them.

It holds the layers, the width of a row's activations, the numbers of actions and of atoms, and the
index of the value layer. Each `LAYER` record comes after its source, and the last one gives the
advantages or Q-values. A dueling network's value is the first outputs of its value layer. In any
other network, that index is -1.

This and the kernels' other tuples are plain, as numba takes a microsecond to pass a named one.
"""


@kernel
def forward(
    network: Network, parameters: np.ndarray, features: np.ndarray, saves: bool | np.bool_
) -> tuple[np.ndarray, np.ndarray]:
    """The [row, action * atom] outputs, and activations, which serve `backward` if it `saves`."""
    layers, width, actions, atoms, value_layer = network
    rows = len(features)
    activations = empty(rows, width)
    _apply_layers(layers, parameters, features, activations, saves)
    outputs = _output_of(layers[-1], activations)
    if value_layer >= 0:
        outputs = _dueling(_output_of(layers[value_layer], activations), outputs, actions, atoms)
    return outputs, activations


@kernel
def _output_of(layer: Any, activations: np.ndarray) -> np.ndarray:
    """A layer's part of the activations, or of their gradient."""
    return matrix_at(activations, len(activations) * layer.output, len(activations), layer.outputs)


@kernel
def _apply_layers(
    layers: np.ndarray,
    parameters: np.ndarray,
    features: np.ndarray,
    activations: np.ndarray,
    saves: bool | np.bool_,
) -> None:
    """Fill in the activations."""
    parameters = borrowed(parameters)
    features = borrowed(features)
    activations = borrowed(activations)
    rows = len(features)
    one = np.int64(1)
    for layer in borrowed(layers):
        inputs = features
        if layer.source != FEATURES:
            inputs = _output_of(layers[layer.source], activations)
        weight = matrix_at(parameters, layer.weight, layer.inputs, layer.outputs)
        bias = matrix_at(parameters, layer.bias, one, layer.outputs)
        output = _output_of(layer, activations)
        sums = matrix_at(activations, rows * layer.sums, rows, layer.outputs) if saves else output
        matmul(inputs, layer.inputs, one, weight, bias, sums)
        if layer.layer_norm:
            layer_norm(sums, matrix_at(activations, rows * layer.scale, rows, one), output)
        elif layer.relu:
            keep_where_positive(output, output)


@kernel
def backward(
    network: Network,
    parameters: np.ndarray,
    features: np.ndarray,
    activations: np.ndarray,
    grad_outputs: np.ndarray,
    gradient: np.ndarray,
    needs_features: bool | np.bool_,
) -> np.ndarray:
    """Add the parameters' gradient to `gradient`, and return the gradient of the features.

    Args:
        network: The layers.
        parameters: The flat parameters that `forward` was given.
        features: The input that `forward` was given.
        activations: The activations that `forward` returned.
        grad_outputs: The gradient of the outputs.
        gradient: The flat gradient, which is laid out like the parameters.
        needs_features: Whether the features' gradient is needed. If not, the result has no rows.
    """
    layers, width, actions, atoms, value_layer = network
    rows = len(features)
    grad_activations = empty(rows, width)
    grad_features = empty(rows if needs_features else 0, features.shape[1])
    grad_last = grad_outputs
    if value_layer >= 0:
        grad_last = _output_of(layers[-1], grad_activations)
        grad_value = _output_of(layers[value_layer], grad_activations)
        _dueling_backward(grad_outputs, grad_value, grad_last, actions, atoms)
    _pass_layers_back(
        layers, parameters, features, activations,
        grad_last, gradient, grad_features, grad_activations,
    )  # fmt: skip
    return grad_features


@kernel
def _pass_layers_back(
    layers: np.ndarray,
    parameters: np.ndarray,
    features: np.ndarray,
    activations: np.ndarray,
    grad_last: np.ndarray,
    gradient: np.ndarray,
    grad_features: np.ndarray,
    grad_activations: np.ndarray,
) -> None:
    """Pass the gradient of the last layer's output back, into the last three arguments."""
    layers = borrowed(layers)
    parameters = borrowed(parameters)
    activations = borrowed(activations)
    gradient = borrowed(gradient)
    grad_activations = borrowed(grad_activations)
    rows = len(features)
    one = np.int64(1)
    last = len(layers) - 1
    for index in range(last, -1, -1):
        layer = layers[index]
        grad_output = borrowed(grad_last) if index == last else _output_of(layer, grad_activations)
        sums = matrix_at(activations, rows * layer.sums, rows, layer.outputs)
        if layer.layer_norm:
            scales = matrix_at(activations, rows * layer.scale, rows, one)
            layer_norm_backward(sums, scales, grad_output, np.True_)
        elif layer.relu:
            keep_where_positive(sums, grad_output)

        inputs = borrowed(features)
        grad_inputs = borrowed(grad_features)
        if layer.source != FEATURES:
            inputs = _output_of(layers[layer.source], activations)
            grad_inputs = _output_of(layers[layer.source], grad_activations)
        grad_weight = matrix_at(gradient, layer.weight, layer.inputs, layer.outputs)
        grad_bias = matrix_at(gradient, layer.bias, one, layer.outputs)
        add_linear_gradients(inputs, grad_output, grad_weight, grad_bias)
        if not len(grad_inputs):
            continue
        weight = matrix_at(parameters, layer.weight, layer.inputs, layer.outputs)
        # Both streams read one layer, whose gradient the advantages' stream has begun.
        is_begun = False
        for later in layers[index + 1 :]:
            is_begun |= later.source == layer.source
        _pass_back(grad_output, weight, grad_inputs, is_begun)


@kernel
def _pass_back(
    grad_output: np.ndarray, weight: np.ndarray, grad_inputs: np.ndarray, is_begun: bool
) -> None:
    """Write `grad_output @ weight.T` into `grad_inputs`, or add it if that `is_begun`."""
    inputs, outputs = weight.shape
    one = np.int64(1)
    if weight.size <= 2 * grad_inputs.size + grad_output.size:
        start = grad_inputs if is_begun else zeros(1, inputs)
        matmul(grad_output, outputs, one, transposed(weight), start, grad_inputs)
        return
    # It is cheaper to transpose the two gradients than a large weight.
    total = empty(inputs, len(grad_inputs))
    start = transposed(grad_inputs) if is_begun else zeros(1, len(grad_inputs))
    matmul(weight, outputs, one, transposed(grad_output), start, total)
    transpose(total, grad_inputs)


@kernel
def _dueling(value: np.ndarray, advantage: np.ndarray, actions: int, atoms: int) -> np.ndarray:
    """Combine the value and the advantages, as `heads.dueling` does.

    The advantages are the last columns of their layer, which may also hold the value.
    """
    rows = len(value)
    outputs = np.empty((rows, actions * atoms), F32)
    first = advantage.shape[1] - actions * atoms
    # The innermost loops go over the rows, since there may be very few actions and atoms.
    for atom in range(atoms):
        shift = _sum_over_actions(advantage, first + atom, atoms)
        for row in range(rows):
            shift[row] = value[row, atom] - shift[row] / F32(actions)
        for column in range(atom, actions * atoms, atoms):
            for row in range(rows):
                outputs[row, column] = advantage[row, first + column] + shift[row]
    return outputs


@kernel
def _dueling_backward(
    grad_outputs: np.ndarray,
    grad_value: np.ndarray,
    grad_advantage: np.ndarray,
    actions: int,
    atoms: int,
) -> None:
    """Write the gradients of `_dueling`'s value and advantages, given that of its outputs."""
    first = grad_advantage.shape[1] - actions * atoms
    for atom in range(atoms):
        totals = _sum_over_actions(grad_outputs, atom, atoms)
        for row in range(len(totals)):
            grad_value[row, atom] = totals[row]
        for row in range(len(totals)):
            totals[row] /= F32(actions)
        for column in range(atom, actions * atoms, atoms):
            for row in range(len(totals)):
                grad_advantage[row, first + column] = grad_outputs[row, column] - totals[row]


@kernel
def _sum_over_actions(values: np.ndarray, first: int, atoms: int) -> np.ndarray:
    """Each row's sum of the column `first`, and of that atom's columns after it."""
    totals = np.empty(len(values), F32)
    for row in range(len(values)):
        totals[row] = values[row, first]
    for column in range(first + atoms, values.shape[1], atoms):
        for row in range(len(values)):
            totals[row] += values[row, column]
    return totals


@kernel
def add_noise(
    layers: np.ndarray,
    noise: np.ndarray,
    flat: np.ndarray,
    other: np.ndarray,
    is_gradient: bool | np.bool_,
) -> None:
    """Apply factorised noise, given as each layer's inputs' and then its outputs', or reverse it.

    Forwards, `other` becomes the means in `flat` plus their sigmas times the noise. Backwards,
    `other` is the gradient of that, and is added to the gradients of both in `flat`.
    """
    for layer in layers:
        input_noise = noise[: layer.inputs]
        output_noise = noise[layer.inputs :]
        # The bias is one more row of weights, whose input has no noise.
        for row in range(layer.inputs + 1):
            is_bias = row == layer.inputs
            offset = layer.bias if is_bias else layer.weight + row * layer.outputs
            factor = F32(1) if is_bias else input_noise[row]
            mean = flat[offset:]
            sigma = flat[offset + layer.to_sigma :]
            noisy = other[offset:]
            if is_gradient:
                for j in range(layer.outputs):
                    mean[j] += noisy[j]
                    sigma[j] += noisy[j] * (output_noise[j] * factor)
            else:
                for j in range(layer.outputs):
                    noisy[j] = mean[j] + sigma[j] * (output_noise[j] * factor)
        noise = output_noise[layer.outputs :]
