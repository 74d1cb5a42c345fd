"""Convolutions over a batch of game screens, which are mostly one background.

A patch that equals the background has the background's outputs, so those are computed once for
the batch. The outputs are exactly `convolve`'s, whatever the pictures show. The background is found
for a first 8x8 convolution with stride 4, whose patch is 2x2 blocks with rows of one 32-bit word.
"""

from typing import NamedTuple

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.convolution import Patches, centre, convolve, parameter_gradients
from qsweep.models.kernels.matrices import empty, matmul, zeros
from qsweep.models.operations import BLOCK

FEWEST_PICTURES = 8
"""With fewer, the background's own outputs cost more than they save."""


class Foreground(NamedTuple):
    background: np.ndarray
    """One flattened picture, as a row."""
    differs: np.ndarray
    """[picture, patch] bool."""


def find_foreground(pictures: np.ndarray, size: int, stride: int) -> Foreground | None:
    """For uint8 [picture, channel, height, width], or None where it does not apply."""
    count, channels, _, width = pictures.shape
    if count < FEWEST_PICTURES or (size, stride, width % BLOCK) != (2 * BLOCK, BLOCK, 0):
        return None
    first, middle, last = pictures[0], pictures[count // 2], pictures[-1]
    background = np.where(first == middle, first, last)
    words = np.ascontiguousarray(pictures).view(np.uint32).reshape(count, channels, -1)
    differs = _differing(words, background.view(np.uint32).reshape(channels, -1), width // BLOCK)
    return Foreground(background.reshape(1, -1), differs)


@kernel
def _differing(words: np.ndarray, background: np.ndarray, columns: int) -> np.ndarray:
    rows = words.shape[2] // columns // BLOCK
    differs = np.empty((len(words), (rows - 1) * (columns - 1)), np.bool_)
    changes, blocks = np.empty(words.shape[2], np.uint32), np.empty((rows, columns), np.uint32)
    for picture in range(len(words)):
        changes[:] = 0
        for channel in range(words.shape[1]):
            own, usual = words[picture, channel], background[channel]
            for i in range(len(changes)):
                changes[i] |= own[i] ^ usual[i]
        for y in range(rows):
            for x in range(columns):
                change = np.uint32(0)
                for line in range(BLOCK):
                    change |= changes[(y * BLOCK + line) * columns + x]
                blocks[y, x] = change
        for y in range(rows - 1):
            for x in range(columns - 1):
                change = blocks[y, x] | blocks[y, x + 1] | blocks[y + 1, x] | blocks[y + 1, x + 1]
                differs[picture, y * (columns - 1) + x] = change != 0
    return differs


@kernel
def convolve_foreground(
    pictures: np.ndarray,
    mean: float,
    patches: Patches,
    weight: np.ndarray,
    bias: np.ndarray,
    foreground: Foreground,
) -> np.ndarray:
    count, filters = patches.per_picture, weight.shape[1]
    usual = convolve(foreground.background, mean, patches, weight, bias)
    outputs, found = empty(len(pictures) * count, filters), empty(count, filters)
    centred = empty(1, pictures.shape[1])
    for picture in range(len(pictures)):
        places = np.flatnonzero(foreground.differs[picture])
        centre(pictures[picture : picture + 1], mean, centred)
        matmul(centred, patches.starts[places], patches.offsets, weight, bias, found[: len(places)])
        own = outputs[picture * count : (picture + 1) * count]
        for i in range(usual.size):
            own.flat[i] = usual.flat[i]
        for row, place in enumerate(places):
            for j in range(filters):
                own[place, j] = found[row, j]
    return outputs


@kernel
def foreground_gradients(
    pictures: np.ndarray,
    mean: float,
    patches: Patches,
    gradient: np.ndarray,
    foreground: Foreground,
) -> tuple[np.ndarray, np.ndarray]:
    """As `parameter_gradients`, with the background's terms summed before they are multiplied."""
    count, filters = patches.per_picture, gradient.shape[1]
    of_weight, of_usual = zeros(len(patches.offsets), filters), zeros(count, filters)
    centred, of_found, of_bias = (
        empty(1, pictures.shape[1]),
        empty(count, filters),
        zeros(1, filters),
    )
    for picture in range(len(pictures)):
        places = np.flatnonzero(foreground.differs[picture])
        own = gradient[picture * count : (picture + 1) * count].copy()
        for row, place in enumerate(places):
            for j in range(filters):
                of_found[row, j], own[place, j] = own[place, j], 0
                of_bias[0, j] += of_found[row, j]
        for i in range(own.size):
            of_usual.flat[i] += own.flat[i]
        if len(places):
            centre(pictures[picture : picture + 1], mean, centred)
            starts, terms = patches.starts[places], of_found[: len(places)]
            matmul(centred, patches.offsets, starts, terms, of_weight, of_weight)
    usual_weight, usual_bias = parameter_gradients(foreground.background, mean, patches, of_usual)
    return of_weight + usual_weight, of_bias + usual_bias
