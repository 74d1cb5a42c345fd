"""The forward and backward pass of a `ConvTorso` on NumPy arrays, with no call into PyTorch."""

from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.background import (
    Foreground,
    convolve_foreground,
    find_foreground,
    foreground_gradients,
)
from qsweep.models.kernels.convolution import (
    Patches,
    convolve,
    image_gradients,
    parameter_gradients,
    patches_of,
)
from qsweep.models.kernels.matrices import empty
from qsweep.models.kernels.rowwise import keep_where_positive, layer_norm, layer_norm_backward
from qsweep.models.kernels.views import matrix_at
from qsweep.models.torsos import ConvTorso

F32 = np.float32

Layer = tuple[np.ndarray, np.ndarray, int, int, int, int, int, float, float, bool]
"""One convolution: the four fields of its `Patches`, its filters, where its weight and bias lie in
the flat parameters, its inputs' mean and scale, and whether LayerNorm follows it."""
Activations = tuple[np.ndarray, Foreground | None, np.ndarray, np.ndarray]
"""A layer's inputs and their foreground, its sums after any LayerNorm, and their scales."""


class KernelTorso:
    """The kernels' view of a `ConvTorso`.

    Args:
        torso: The module whose convolutions it computes.
        shape: The images' channels, height and width.
        parameters: The flat parameters, in which the torso's own lie.
    """

    def __init__(self, torso: ConvTorso, shape: tuple[int, ...], parameters: np.ndarray) -> None:
        self._parameters = parameters
        channels, height, width = shape
        modules: list[Any] = list(torso.convolutions)
        self._first_filter = modules[0].weight.shape[-1], modules[0].stride
        self._layers: list[Layer] = []
        for module in modules:
            filters, _, size, _ = module.weight.shape
            is_first = module is modules[0]
            patches = patches_of((channels, height, width), size, module.stride, not is_first)
            weight_at = module.weight.storage_offset()
            bias_at = module.bias.storage_offset()
            mean = float(torso.mean) if is_first else 0.0
            scale = float(torso.scale) if is_first else 1.0
            layer = (*patches, filters, weight_at, bias_at, mean, scale, torso.normalised)
            self._layers.append(layer)
            height = (height - size) // module.stride + 1
            width = (width - size) // module.stride + 1
            channels = filters

    def forward(self, images: np.ndarray) -> tuple[np.ndarray, list[Activations]]:
        """The features, and the activations that `backward` needs."""
        values = images.reshape(len(images), -1)
        activations = []
        foreground = find_foreground(images, *self._first_filter)
        for layer in self._layers:
            sums, scales, outputs = _forward(layer, self._parameters, values, foreground)
            activations.append((values, foreground, sums, scales))
            values = outputs
            if foreground and len(activations) == 1:
                foreground = self._second_foreground(foreground)
            else:
                foreground = None
        return values, activations

    def _second_foreground(self, first: Any) -> Foreground | None:
        """The foreground of the second layer's inputs, given the first's, or None with LayerNorm.

        LayerNorm leaves no background. A third layer gets none either, since few of its wide
        patches would show only background.
        """
        layer, second_layer = self._layers[:2]
        starts, offsets, count, *_, is_normalised = second_layer
        if is_normalised:
            return None
        filters = layer[4]
        # Each patch of the second layer reads the outputs of these patches of the first.
        covered = (starts[:count, None] + offsets[::filters]) // filters
        _, _, background = _forward(layer, self._parameters, first.background, None)
        return Foreground(background, first.differs.take(covered, axis=1).any(2))

    def backward(
        self, activations: list[Activations], grad_outputs: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add the gradient of the torso's parameters to the flat `gradient`."""
        for layer, saved in zip(self._layers[::-1], activations[::-1], strict=True):
            grad_sums = _backward(layer, *saved, grad_outputs, gradient)
            if layer is not self._layers[0]:
                grad_outputs = _of_inputs(layer, self._parameters, saved[0].shape[1], grad_sums)


@kernel
def _forward(
    layer: Layer, parameters: np.ndarray, inputs: np.ndarray, foreground: Foreground | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One layer's sums after LayerNorm, their scales, and the outputs of its ReLU.

    Without LayerNorm, the outputs take the place of the sums.
    """
    filters, _, bias_at, mean, _, is_normalised = layer[4:]
    patches = Patches(*layer[:4])
    weight = _weight(layer, parameters)
    bias = matrix_at(parameters, bias_at, 1, filters)
    if foreground is None:
        sums = convolve(inputs, mean, patches, weight, bias)
    else:
        sums = convolve_foreground(inputs, mean, patches, weight, bias, foreground)
    rows = len(inputs)
    width = patches.per_image * filters
    sums = matrix_at(sums, 0, rows, width)
    scales = empty(rows, 1)
    outputs = empty(rows, width) if is_normalised else sums
    if is_normalised:
        layer_norm(sums, scales, outputs)
    else:
        keep_where_positive(outputs, outputs)
    return sums, scales, outputs


@kernel
def _backward(
    layer: Layer,
    inputs: np.ndarray,
    foreground: Foreground | None,
    sums: np.ndarray,
    scales: np.ndarray,
    grad_outputs: np.ndarray,
    gradient: np.ndarray,
) -> np.ndarray:
    """Add one layer's gradients to the flat `gradient`.

    Returns the gradient of the [patch, filter] sums, in the memory of `grad_outputs`.
    """
    filters, weight_at, bias_at, mean, scale, is_normalised = layer[4:]
    if is_normalised:
        layer_norm_backward(sums, scales, grad_outputs, np.True_)
    else:
        keep_where_positive(sums, grad_outputs)
    patches = Patches(*layer[:4])
    grad_sums = matrix_at(grad_outputs, 0, sums.size // filters, filters)
    if foreground is None:
        grad_weight, grad_bias = parameter_gradients(inputs, mean, patches, grad_sums)
    else:
        grad_weight, grad_bias = foreground_gradients(inputs, mean, patches, grad_sums, foreground)
    total = gradient[weight_at:]
    for i in range(grad_weight.size):
        total[i] += grad_weight.flat[i] / F32(scale)
    for j in range(filters):
        gradient[bias_at + j] += grad_bias[0, j]
    return grad_sums


@kernel
def _of_inputs(
    layer: Layer, parameters: np.ndarray, size: int, grad_sums: np.ndarray
) -> np.ndarray:
    """The gradient of a layer's inputs, which have `size` values a row, given that of its sums."""
    return image_gradients(size, Patches(*layer[:4]), _weight(layer, parameters), grad_sums)


@kernel
def _weight(layer: Layer, parameters: np.ndarray) -> np.ndarray:
    """The layer's weight, divided by its inputs' scale. That is cheaper than scaling each pixel."""
    filters, weight_at, _, _, scale, _ = layer[4:]
    weight = matrix_at(parameters, weight_at, len(layer[1]), filters)
    if scale == 1:
        return weight
    scaled = empty(len(weight), filters)
    for i in range(weight.size):
        scaled.flat[i] = weight.flat[i] / F32(scale)
    return scaled
