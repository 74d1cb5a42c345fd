"""The operations whose rounding in PyTorch depends on the CPU.

Networks and objectives call them through an `Operations` object, so that the kernels can put
portable versions in their place. Element-wise arithmetic, comparisons and indexing round alike
everywhere, and are written as plain PyTorch.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

BLOCK = 4
"""The side of a block of pixels. A first convolution with this stride has a faster form."""


class Operations:
    """The operations in PyTorch's own versions. Reductions are over the last axis."""

    def sum(self, values: Tensor) -> Tensor:
        """The sum over the last axis."""
        return values.sum(-1)

    def mean(self, values: Tensor) -> Tensor:
        """The mean over the last axis."""
        return self.sum(values) / values.shape[-1]

    def repeat(self, values: Tensor, times: int) -> Tensor:
        """Broadcast along a new last axis. It is here because its gradient is a sum."""
        return values.unsqueeze(-1).expand(*values.shape, times)

    def exp(self, values: Tensor) -> Tensor:
        """The exponential of each value."""
        return values.exp()

    def cos(self, angles: Tensor) -> Tensor:
        """The cosine of each angle. It need not pass a gradient."""
        return angles.cos()

    def softmax(self, logits: Tensor) -> Tensor:
        """The softmax over the last axis."""
        return logits.softmax(-1)

    def log_softmax(self, logits: Tensor) -> Tensor:
        """The logarithm of the softmax over the last axis."""
        return logits.log_softmax(-1)

    def layer_norm(self, values: Tensor) -> Tensor:
        """LayerNorm over the last axis, without a learned scale or shift."""
        return functional.layer_norm(values, values.shape[-1:])

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`inputs @ weight.T + bias`. The result is float32, also for bf16 inputs."""
        if inputs.dtype == torch.bfloat16:
            return functional.linear(inputs, weight.bfloat16()).float() + bias
        return functional.linear(inputs, weight, bias)

    def gru(
        self, terms: Tensor, starts: Tensor, hidden_state: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        """A GRU's [time, track, unit] hidden states.

        Args:
            terms: What the inputs add to the reset gate, the update gate and the candidate, as
                [time, track, 3 * unit].
            starts: The [time, track] flags of the steps before which the hidden state is cleared.
            hidden_state: The [track, unit] hidden state before the first step.
            weight: The weight of the layer from the hidden state to the gates.
            bias: The bias of that layer.
        """
        hidden_states = []
        for input_terms, is_start in zip(terms, starts, strict=True):
            hidden_state = torch.where(is_start[:, None], 0, hidden_state)
            reset, update, candidate = input_terms.chunk(3, 1)
            recurrent_terms = functional.linear(hidden_state, weight, bias)
            to_reset, to_update, to_candidate = recurrent_terms.chunk(3, 1)
            candidate = (candidate + (reset + to_reset).sigmoid() * to_candidate).tanh()
            hidden_state = candidate + (update + to_update).sigmoid() * (hidden_state - candidate)
            hidden_states.append(hidden_state)
        return torch.stack(hidden_states)

    def conv2d(
        self, inputs: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int = 0
    ) -> Tensor:
        """The convolution of [row, channel, height, width] inputs."""
        return functional.conv2d(inputs, weight, bias, stride, padding)

    def conv2d_pixels(
        self, images: Tensor, mean: int, weight: Tensor, bias: Tensor, stride: int
    ) -> Tensor:
        """The convolution of `images - mean`. The images are uint8."""
        if stride != BLOCK:
            return functional.conv2d(centred(images, mean), weight, bias, stride)
        # It equals a convolution over 4x4 blocks of pixels, which PyTorch does far faster.
        blocks = centred(_space_to_depth(images), mean)
        return functional.conv2d(blocks, functional.pixel_unshuffle(weight, BLOCK), bias)


TORCH = Operations()


def centred(images: Tensor, mean: int) -> Tensor:
    """`images - mean` as channels-last floats, in bf16 where autocast asks for that."""
    in_bf16 = torch.is_autocast_enabled(images.device.type)
    dtype = torch.bfloat16 if in_bf16 else torch.float32
    values = images.to(dtype, memory_format=torch.channels_last)
    return values - mean if mean else values


def _space_to_depth(images: Tensor) -> Tensor:
    """uint8 [n, c, h, w] as channels-last [n, c * 16, h / 4, w / 4], like `pixel_unshuffle`."""
    count, channels, height, width = images.shape
    rows, columns = height // BLOCK, width // BLOCK
    images = images[..., : rows * BLOCK, : columns * BLOCK]
    if torch.compiler.is_exporting():  # ONNX cannot reinterpret bytes.
        return functional.pixel_unshuffle(images.float(), BLOCK)
    # Four pixels of a row stay side by side, so they move as one 32-bit word: a float, because
    # only floats have a quick `index_select`.
    words = images.reshape(count, -1).view(torch.float32)
    words = words.index_select(1, _block_order(channels, rows, columns, images.device))
    return words.view(torch.uint8).view(count, rows, columns, -1).permute(0, 3, 1, 2)


@cache
def _block_order(channels: int, rows: int, columns: int, device: torch.device) -> Tensor:
    order = torch.arange(channels * rows * BLOCK * columns, device=device)
    return order.view(channels, rows, BLOCK, columns).permute(1, 3, 0, 2).flatten()
