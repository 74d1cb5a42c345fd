"""The forward and backward pass of all of a DQN's dense layers, over its flat parameters."""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.matrices import (
    add_column_sums,
    add_transposed_product,
    empty,
    matmul,
    transposed,
    zeros,
)
from qsweep.models.kernels.rowwise import layer_norm, layer_norm_backward
from qsweep.models.kernels.simd import matrix_at

F32 = np.float32
FEW_COLUMNS = 5
"""A layer with fewer outputs than this may compute its weight's gradient as a transpose."""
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
        ("normalised", np.int64),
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
    network: Network, parameters: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The [row, action * atom] outputs, and the activations that `backward` needs."""
    layers, width, actions, atoms, value_layer = network
    rows = len(features)
    one = np.int64(1)
    activations = empty(rows, width)
    output = features
    for layer in layers:
        inputs = features
        if layer.source != FEATURES:
            inputs = matrix_at(activations, rows * layers[layer.source].output, rows, layer.inputs)
        weight = matrix_at(parameters, layer.weight, layer.inputs, layer.outputs)
        bias = matrix_at(parameters, layer.bias, one, layer.outputs)
        output = matrix_at(activations, rows * layer.output, rows, layer.outputs)
        matmul(inputs, layer.inputs, one, weight, bias, output)
        if layer.layer_norm:
            normalised = matrix_at(activations, rows * layer.normalised, rows, layer.outputs)
            layer_norm(output, normalised, matrix_at(activations, rows * layer.scale, rows, one))
            for i in range(output.size):
                output.flat[i] = normalised.flat[i] * F32(normalised.flat[i] > 0)
        elif layer.relu:
            # A choice between 0 and the value would become a masked store, which is slow.
            for i in range(output.size):
                output.flat[i] *= F32(output.flat[i] > 0)
    if value_layer >= 0:
        layer = layers[value_layer]
        value = matrix_at(activations, rows * layer.output, rows, layer.outputs)
        output = _dueling(value, output, actions, atoms)
    return output, activations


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
    one = np.int64(1)
    grad_activations = zeros(rows, width)
    grad_features = zeros(rows if needs_features else 0, features.shape[1])
    last = len(layers) - 1
    if value_layer >= 0:
        value = layers[value_layer]
        advantage = layers[last]
        _dueling_backward(
            grad_outputs,
            matrix_at(grad_activations, rows * value.output, rows, value.outputs),
            matrix_at(grad_activations, rows * advantage.output, rows, advantage.outputs),
            actions,
            atoms,
        )
    for index in range(last, -1, -1):
        layer = layers[index]
        grad_output = matrix_at(grad_activations, rows * layer.output, rows, layer.outputs)
        if index == last and value_layer < 0:
            grad_output = grad_outputs
        if layer.relu:
            output = matrix_at(activations, rows * layer.output, rows, layer.outputs)
            for i in range(output.size):
                grad_output.flat[i] *= F32(output.flat[i] > 0)
        if layer.layer_norm:
            normalised = matrix_at(activations, rows * layer.normalised, rows, layer.outputs)
            scales = matrix_at(activations, rows * layer.scale, rows, one)
            layer_norm_backward(normalised, scales, grad_output)

        inputs = features
        grad_inputs = grad_features
        if layer.source != FEATURES:
            offset = rows * layers[layer.source].output
            inputs = matrix_at(activations, offset, rows, layer.inputs)
            grad_inputs = matrix_at(grad_activations, offset, rows, layer.inputs)
        grad_weight = matrix_at(gradient, layer.weight, layer.inputs, layer.outputs)
        # Each of these products gives the same bits either way round, so the faster is taken.
        if layer.outputs < FEW_COLUMNS <= layer.inputs:
            add_transposed_product(grad_output, one, layer.outputs, inputs, grad_weight)
        else:
            matmul(inputs, one, layer.inputs, grad_output, grad_weight, grad_weight)
        add_column_sums(grad_output, matrix_at(gradient, layer.bias, one, layer.outputs))
        if not len(grad_inputs):
            continue
        weight = matrix_at(parameters, layer.weight, layer.inputs, layer.outputs)
        if weight.size <= 2 * grad_inputs.size + grad_output.size:
            matmul(grad_output, layer.outputs, one, transposed(weight), grad_inputs, grad_inputs)
        else:
            add_transposed_product(weight, layer.outputs, one, transposed(grad_output), grad_inputs)
    return grad_features


@kernel
def _dueling(value: np.ndarray, advantage: np.ndarray, actions: int, atoms: int) -> np.ndarray:
    """Combine the value and the advantages, as `heads.dueling` does.

    The advantages are the last columns of their layer, which may also hold the value.
    """
    outputs = np.empty((len(value), actions * atoms), F32)
    first = advantage.shape[1] - actions * atoms
    for row in range(len(value)):
        for atom in range(atoms):
            total = advantage[row, first + atom]
            for action in range(1, actions):
                total += advantage[row, first + action * atoms + atom]
            shift = value[row, atom] - total / F32(actions)
            for action in range(actions):
                column = action * atoms + atom
                outputs[row, column] = advantage[row, first + column] + shift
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
    for row in range(len(grad_outputs)):
        for atom in range(atoms):
            total = grad_outputs[row, atom]
            for action in range(1, actions):
                total += grad_outputs[row, action * atoms + atom]
            grad_value[row, atom] = total
            shift = -total / F32(actions)
            for action in range(actions):
                column = action * atoms + atom
                grad_advantage[row, first + column] = grad_outputs[row, column] + shift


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
