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
"""With fewer, the background's own outputs cost more than they save."""


class Foreground(NamedTuple):
    background: np.ndarray
    """One flattened image, as a row."""
    differs: np.ndarray
    """[image, patch] bool."""


def find_foreground(images: np.ndarray, size: int, stride: int) -> Foreground | None:
    """For uint8 [image, channel, height, width], or None where it does not apply."""
    count, channels, _, width = images.shape
    if count < MIN_IMAGES or (size, stride, width % BLOCK) != (2 * BLOCK, BLOCK, 0):
        return None
    first, middle, last = images[0], images[count // 2], images[-1]
    background = np.where(first == middle, first, last)
    words = np.ascontiguousarray(images).view(np.uint32).reshape(count, channels, -1)
    differs = _differing(words, background.view(np.uint32).reshape(channels, -1), width // BLOCK)
    return Foreground(background.reshape(1, -1), differs)


@kernel
def _differing(words: np.ndarray, background: np.ndarray, columns: int) -> np.ndarray:
    rows = words.shape[2] // columns // BLOCK
    differs = np.empty((len(words), (rows - 1) * (columns - 1)), np.bool_)
    changes, blocks = np.empty(words.shape[2], np.uint32), np.empty((rows, columns), np.uint32)
    for image in range(len(words)):
        changes[:] = 0
        for channel in range(words.shape[1]):
            pixels, usual = words[image, channel], background[channel]
            for i in range(len(changes)):
                changes[i] |= pixels[i] ^ usual[i]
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
    count, filters = patches.per_image, weight.shape[1]
    usual = convolve(foreground.background, mean, patches, weight, bias)
    outputs, found = empty(len(images) * count, filters), empty(count, filters)
    centred = empty(1, images.shape[1])
    for image in range(len(images)):
        places = np.flatnonzero(foreground.differs[image])
        centre(images[image : image + 1], mean, centred)
        matmul(centred, patches.starts[places], patches.offsets, weight, bias, found[: len(places)])
        image_outputs = outputs[image * count : (image + 1) * count]
        for i in range(usual.size):
            image_outputs.flat[i] = usual.flat[i]
        for row, place in enumerate(places):
            for j in range(filters):
                image_outputs[place, j] = found[row, j]
    return outputs


@kernel
def foreground_gradients(
    images: np.ndarray,
    mean: float,
    patches: Patches,
    gradient: np.ndarray,
    foreground: Foreground,
) -> tuple[np.ndarray, np.ndarray]:
    """As `parameter_gradients`, with the background's terms summed before they are multiplied."""
    count, filters = patches.per_image, gradient.shape[1]
    grad_weight, grad_usual = zeros(len(patches.offsets), filters), zeros(count, filters)
    centred, grad_found, grad_bias = (
        empty(1, images.shape[1]),
        empty(count, filters),
        zeros(1, filters),
    )
    for image in range(len(images)):
        places = np.flatnonzero(foreground.differs[image])
        image_gradient = gradient[image * count : (image + 1) * count].copy()
        for row, place in enumerate(places):
            for j in range(filters):
                grad_found[row, j], image_gradient[place, j] = image_gradient[place, j], 0
                grad_bias[0, j] += grad_found[row, j]
        for i in range(image_gradient.size):
            grad_usual.flat[i] += image_gradient.flat[i]
        if len(places):
            centre(images[image : image + 1], mean, centred)
            starts, terms = patches.starts[places], grad_found[: len(places)]
            matmul(centred, patches.offsets, starts, terms, grad_weight, grad_weight)
    usual_weight, usual_bias = parameter_gradients(foreground.background, mean, patches, grad_usual)
    return grad_weight + usual_weight, grad_bias + usual_bias
