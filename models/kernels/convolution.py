"""Convolution as a matrix product whose left factor is read straight from the pictures.

Pictures are flattened to rows. `patches` gives where each patch starts in a group of consecutive
pictures, and `within_patch` where each of its values lies from there. A group is small enough to
stay in the cache once it is converted to float32.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.matrices import add_column_sums, empty, matmul, transposed, zeros

GROUP_FLOATS = 16_384
"""Pictures are convolved in groups of about this many values."""


class Patches(NamedTuple):
    starts: np.ndarray
    """Where each patch starts, within a group of pictures."""
    offsets: np.ndarray
    """Where each value of a patch lies from its start."""
    per_picture: int
    run: int
    """This many consecutive `offsets` are neighbours in memory."""


@cache
def patches_of(shape: tuple[int, int, int], size: int, stride: int, channels_last: bool) -> Patches:
    """For pictures of this [channel, height, width] shape, in either order in memory."""
    channels, height, width = shape
    places = np.arange(channels * height * width).reshape(height, width, channels)
    if not channels_last:
        places = places.reshape(channels, height, width).transpose(1, 2, 0)
    starts = places[: height - size + 1 : stride, : width - size + 1 : stride, 0].ravel()
    group = np.arange(max(GROUP_FLOATS // places.size, 1)) * places.size
    offsets, run = places[:size, :size].flatten(), size * channels if channels_last else 1
    return Patches((group[:, None] + starts).ravel(), offsets, len(starts), run)


@kernel
def centre(pictures: np.ndarray, mean: float, result: np.ndarray) -> None:
    for picture in range(len(pictures)):
        for i in range(pictures.shape[1]):
            result[picture, i] = np.float32(pictures[picture, i]) - np.float32(mean)


@kernel
def convolve(
    pictures: np.ndarray, mean: float, patches: Patches, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """The [patch, filter] outputs for `pictures - mean`. `weight` is [value of a patch, filter]."""
    count, group = patches.per_picture, len(patches.starts) // patches.per_picture
    outputs, centred = (
        empty(len(pictures) * count, weight.shape[1]),
        empty(group, pictures.shape[1]),
    )
    for first in range(0, len(pictures), group):
        centre(pictures[first : first + group], mean, centred)
        own = outputs[first * count : (first + group) * count]
        matmul(centred, patches.starts, patches.offsets, weight, bias, own)
    return outputs


@kernel
def parameter_gradients(
    pictures: np.ndarray, mean: float, patches: Patches, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the weight and the bias, given that of the outputs."""
    count, group = patches.per_picture, len(patches.starts) // patches.per_picture
    filters, centred = gradient.shape[1], empty(group, pictures.shape[1])
    of_weight, of_bias = zeros(len(patches.offsets), filters), zeros(1, filters)
    for first in range(0, len(pictures), group):
        centre(pictures[first : first + group], mean, centred)
        own = gradient[first * count : (first + group) * count]
        matmul(centred, patches.offsets, patches.starts, own, of_weight, of_weight)
        add_column_sums(own, of_bias)
    return of_weight, of_bias


@kernel
def picture_gradients(
    picture_size: int, patches: Patches, weight: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """The gradient of the pictures, given that of the outputs."""
    count, group = patches.per_picture, len(patches.starts) // patches.per_picture
    values, filters = weight.shape
    of_pictures, of_patches = (
        zeros(len(gradient) // count, picture_size),
        empty(group * count, values),
    )
    by_filter, nothing, next_filter = transposed(weight), zeros(1, values), np.int64(1)
    for first in range(0, len(of_pictures), group):
        own, totals = gradient[first * count : (first + group) * count], of_pictures[first:].ravel()
        matmul(own, filters, next_filter, by_filter, nothing, of_patches[: len(own)])
        for patch in range(len(own)):
            for value in range(0, values, patches.run):
                total = totals[patches.starts[patch] + patches.offsets[value] :]
                terms = of_patches[patch, value:]
                for i in range(patches.run):
                    total[i] += terms[i]
    return of_pictures
