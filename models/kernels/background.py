"""Convolutions over a batch of game screens, which are mostly one background.

A patch that equals the background has the background's outputs, so those are computed once for
the batch. The outputs are exactly `convolve`'s, whatever the images show. The background is found
for a first 8x8 convolution with stride 4, whose patch is 2x2 blocks with rows of one 32-bit word.
"""

from typing import NamedTuple

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.convolution import Patches, centre, convolve, parameter_gradients
from qsweep.models.kernels.matrices import empty, matmul, zeros
from qsweep.models.operations import BLOCK

MIN_IMAGES = 8
"""The fewest images that get a background. With fewer, its own outputs cost more than they save."""


class Foreground(NamedTuple):
    """A batch's background, and the patches in which each image differs from it."""

    background: np.ndarray
    """One flattened image, as a row."""
    differs: np.ndarray
    """[image, patch] bool: the patch differs from the background's."""


def find_foreground(images: np.ndarray, size: int, stride: int) -> Foreground | None:
    """Find the images' background and where they differ, or return None if that does not apply.

    Args:
        images: The uint8 [image, channel, height, width] batch.
        size: The side of the first convolution's filters.
        stride: The stride of that convolution.
    """
    count, channels, _, width = images.shape
    is_made_of_blocks = size == 2 * BLOCK and stride == BLOCK and width % BLOCK == 0
    if count < MIN_IMAGES or not is_made_of_blocks:
        return None
    first, middle, last = images[0], images[count // 2], images[-1]
    # Each pixel takes the value that two of the three images agree on, if any two do.
    background = np.where(first == middle, first, last)
    words = np.ascontiguousarray(images).view(np.uint32).reshape(count, channels, -1)
    differs = _differing(words, background.view(np.uint32).reshape(channels, -1), width // BLOCK)
    return Foreground(background.reshape(1, -1), differs)


@kernel
def _differing(words: np.ndarray, background: np.ndarray, columns: int) -> np.ndarray:
    """Flag the [image, patch] patches that differ from the background.

    Each of the `words` is four pixels, and `columns` of them make a line of an image.
    """
    rows = words.shape[2] // columns // BLOCK
    differs = np.empty((len(words), (rows - 1) * (columns - 1)), np.bool_)
    changes = np.empty(words.shape[2], np.uint32)
    blocks = np.empty((rows, columns), np.uint32)
    for image in range(len(words)):
        changes[:] = 0
        for channel in range(words.shape[1]):
            pixels = words[image, channel]
            background_pixels = background[channel]
            for i in range(len(changes)):
                changes[i] |= pixels[i] ^ background_pixels[i]
        for y in range(rows):
            for x in range(columns):
                change = np.uint32(0)
                for line in range(BLOCK):
                    change |= changes[(y * BLOCK + line) * columns + x]
                blocks[y, x] = change
        for y in range(rows - 1):
            for x in range(columns - 1):
                change = blocks[y, x] | blocks[y, x + 1] | blocks[y + 1, x] | blocks[y + 1, x + 1]
                differs[image, y * (columns - 1) + x] = change != 0
    return differs


@kernel
def convolve_foreground(
    images: np.ndarray,
    mean: float,
    patches: Patches,
    weight: np.ndarray,
    bias: np.ndarray,
    foreground: Foreground,
) -> np.ndarray:
    """The outputs of `convolve`, computed for each image only where it is not background."""
    count = patches.per_image
    filters = weight.shape[1]
    background_outputs = convolve(foreground.background, mean, patches, weight, bias)
    outputs = empty(len(images) * count, filters)
    computed = empty(count, filters)
    centred = empty(1, images.shape[1])
    for image in range(len(images)):
        places = np.flatnonzero(foreground.differs[image])
        centre(images[image : image + 1], mean, centred)
        matmul(
            centred, patches.starts[places], patches.offsets, weight, bias, computed[: len(places)]
        )
        image_outputs = outputs[image * count : (image + 1) * count]
        for i in range(background_outputs.size):
            image_outputs.flat[i] = background_outputs.flat[i]
        for row, place in enumerate(places):
            for j in range(filters):
                image_outputs[place, j] = computed[row, j]
    return outputs


@kernel
def foreground_gradients(
    images: np.ndarray,
    mean: float,
    patches: Patches,
    gradient: np.ndarray,
    foreground: Foreground,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the weight and the bias, given that of the outputs.

    Unlike `parameter_gradients`, it sums the background's terms before they are multiplied.
    """
    count = patches.per_image
    filters = gradient.shape[1]
    grad_weight = zeros(len(patches.offsets), filters)
    grad_background = zeros(count, filters)
    centred = empty(1, images.shape[1])
    grad_foreground = empty(count, filters)
    grad_bias = zeros(1, filters)
    for image in range(len(images)):
        places = np.flatnonzero(foreground.differs[image])
        image_gradient = gradient[image * count : (image + 1) * count].copy()
        for row, place in enumerate(places):
            for j in range(filters):
                grad_foreground[row, j] = image_gradient[place, j]
                image_gradient[place, j] = 0
                grad_bias[0, j] += grad_foreground[row, j]
        for i in range(image_gradient.size):
            grad_background.flat[i] += image_gradient.flat[i]
        if len(places):
            centre(images[image : image + 1], mean, centred)
            starts = patches.starts[places]
            terms = grad_foreground[: len(places)]
            matmul(centred, patches.offsets, starts, terms, grad_weight, grad_weight)
    background_grad_weight, background_grad_bias = parameter_gradients(
        foreground.background, mean, patches, grad_background
    )
    return grad_weight + background_grad_weight, grad_bias + background_grad_bias
