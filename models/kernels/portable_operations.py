"""`Operations` with the same bits on every CPU, as autograd functions over the kernels."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from qsweep.models.kernels import convolution, gru, matrices, rowwise
from qsweep.models.kernels.convolution import Patches, patches_of
from qsweep.models.operations import Operations


def as_matrix(tensor: Tensor) -> np.ndarray:
    """The tensor's memory, if it is contiguous, with all axes but the last as rows."""
    array = np.ascontiguousarray(tensor.numpy(force=tensor.requires_grad))
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])


def _by_input(weight: Tensor) -> np.ndarray:
    """A dense layer's weight as the [input, output] matrix that the kernels read."""
    return np.ascontiguousarray(weight.numpy(force=True).T)


def _zero_gradients(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zeros for the gradients of an [input, output] weight and of its bias."""
    return matrices.zeros(*weight.shape), matrices.zeros(1, weight.shape[1])


def _apply(function: type[Function], *arguments: Tensor) -> Tensor:
    """Apply an autograd function, or only its forward pass while gradients are off.

    Without a gradient to track, autograd's bookkeeping would cost more than a small layer.
    """
    if torch.is_grad_enabled():
        return function.apply(*arguments)
    return function.forward(SimpleNamespace(), *arguments)


def _tensor(array: np.ndarray, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(array.reshape(shape))


def _sum(values: Tensor) -> Tensor:
    return _tensor(rowwise.row_sums(as_matrix(values)), values.shape[:-1])


def _repeat(values: Tensor, times: int) -> Tensor:
    return values.unsqueeze(-1).expand(*values.shape, times)


class _Sum(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.width = values.shape[-1]
        return _sum(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _repeat(gradient, ctx.width)


class _Repeat(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, times: int) -> Tensor:
        return _repeat(values, times)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _sum(gradient), None


class _Exp(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        result = _tensor(rowwise.exp(as_matrix(values)), values.shape)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0]


class _LogSoftmax(Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        result = _tensor(rowwise.log_softmax(as_matrix(logits)), logits.shape)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        probabilities = _tensor(rowwise.exp(as_matrix(ctx.saved_tensors[0])), gradient.shape)
        return gradient - probabilities * _sum(gradient).unsqueeze(-1)


class _LayerNorm(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.normalised = as_matrix(values).copy()
        ctx.scales = np.empty((len(ctx.normalised), 1), np.float32)
        rowwise.layer_norm(ctx.normalised, ctx.scales, None)
        return _tensor(ctx.normalised, values.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        result = as_matrix(gradient).copy()
        rowwise.layer_norm_backward(ctx.normalised, ctx.scales, result, np.False_)
        return _tensor(result, gradient.shape)


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.inputs = as_matrix(inputs)
        ctx.weight = _by_input(weight)
        return torch.from_numpy(matrices.linear(ctx.inputs, ctx.weight, as_matrix(bias)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grad_outputs = as_matrix(gradient)
        grad_inputs = None
        grad_weight, grad_bias = _zero_gradients(ctx.weight)
        matrices.add_linear_gradients(ctx.inputs, grad_outputs, grad_weight, grad_bias)
        if ctx.needs_input_grad[0]:
            by_output = matrices.transposed(ctx.weight)
            no_bias = np.zeros_like(ctx.inputs[:1])
            grad_inputs = torch.from_numpy(matrices.linear(grad_outputs, by_output, no_bias))
        return grad_inputs, torch.from_numpy(grad_weight.T), torch.from_numpy(grad_bias[0])


class _Convolve(Function):
    """A convolution of [image, value] inputs with a [value of a patch, filter] weight."""

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, mean: float, patches: Patches
    ) -> Tensor:
        arguments = (as_matrix(images), float(mean), patches, as_matrix(weight))
        ctx.arguments = arguments
        return torch.from_numpy(convolution.convolve(*arguments, as_matrix(bias)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, mean, patches, weight = ctx.arguments
        grad_outputs = as_matrix(gradient)
        grad_weight, grad_bias = convolution.parameter_gradients(
            images, mean, patches, grad_outputs
        )
        grad_images = None
        if ctx.needs_input_grad[0]:
            grad_images = torch.from_numpy(
                convolution.image_gradients(images.shape[1], patches, weight, grad_outputs)
            )
        return (
            grad_images,
            torch.from_numpy(grad_weight),
            torch.from_numpy(grad_bias[0]),
            None,
            None,
        )


class _GRU(Function):
    @staticmethod
    def forward(
        ctx: Any, terms: Tensor, starts: Tensor, hidden_state: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        flags = starts.numpy().flatten()
        matrix = _by_input(weight)
        after, saved = gru.forward(
            as_matrix(terms), flags, as_matrix(hidden_state), matrix, as_matrix(bias)
        )
        ctx.arguments = (saved, flags, matrix)
        return _tensor(after, (*starts.shape, -1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, starts, weight = ctx.arguments
        tracks = gradient.shape[1]
        grad_weight, grad_bias = _zero_gradients(weight)
        grad_terms, grad_hidden_state = gru.backward(
            saved, starts, tracks, weight, as_matrix(gradient), grad_weight, grad_bias
        )
        grad_terms = grad_terms.reshape(*gradient.shape[:2], -1)
        return (
            torch.from_numpy(grad_terms),
            None,
            torch.from_numpy(grad_hidden_state),
            torch.from_numpy(grad_weight.T),
            torch.from_numpy(grad_bias[0]),
        )


def _convolve(
    inputs: Tensor, mean: int, weight: Tensor, bias: Tensor, stride: int, channels_last: bool
) -> Tensor:
    count, channels, height, width = inputs.shape
    filters, _, size, _ = weight.shape
    patches = patches_of((channels, height, width), size, stride, channels_last)
    images = (inputs.permute(0, 2, 3, 1) if channels_last else inputs).reshape(count, -1)
    weight = weight.permute(2, 3, 1, 0).reshape(-1, filters)
    outputs = _Convolve.apply(images, weight, bias, mean, patches)
    return outputs.view(count, (height - size) // stride + 1, -1, filters).permute(0, 3, 1, 2)


class PortableOperations(Operations):
    """The operations as kernels, for float32 tensors on the CPU."""

    def sum(self, values: Tensor) -> Tensor:
        return _Sum.apply(values) if values.requires_grad else _sum(values)

    def repeat(self, values: Tensor, times: int) -> Tensor:
        return _Repeat.apply(values, times)

    def exp(self, values: Tensor) -> Tensor:
        return _Exp.apply(values)

    def cos(self, angles: Tensor) -> Tensor:
        return _tensor(rowwise.cos(as_matrix(angles)), angles.shape)

    def softmax(self, logits: Tensor) -> Tensor:
        if logits.requires_grad:
            return self.exp(self.log_softmax(logits))
        return _tensor(rowwise.softmax(as_matrix(logits)), logits.shape)

    def log_softmax(self, logits: Tensor) -> Tensor:
        return _LogSoftmax.apply(logits)

    def layer_norm(self, values: Tensor) -> Tensor:
        return _apply(_LayerNorm, values)

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return _apply(_Linear, inputs, weight, bias)

    def gru(
        self, terms: Tensor, starts: Tensor, hidden_state: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        return _apply(_GRU, terms, starts, hidden_state, weight, bias)

    def conv2d(
        self, inputs: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int = 0
    ) -> Tensor:
        padded = functional.pad(inputs, [padding] * 4) if padding else inputs
        return _convolve(padded, 0, weight, bias, stride, channels_last=True)

    def conv2d_pixels(
        self, images: Tensor, mean: int, weight: Tensor, bias: Tensor, stride: int
    ) -> Tensor:
        return _convolve(images, mean, weight, bias, stride, channels_last=False)


PORTABLE = PortableOperations()
