"""Convolution as a matrix product whose left factor is read straight from the images.

Images are flattened to rows. `Patches.starts` gives where each patch starts in a group of
consecutive images, and `Patches.offsets` where each of its values lies from there. A group is small
enough to stay in the cache once it is converted to float32.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.matrices import add_column_sums, empty, matmul, transposed, zeros

GROUP_FLOATS = 16_384
"""Images are convolved in groups of about this many values."""


class Patches(NamedTuple):
    """Where the values of a convolution's patches lie in flattened images."""

    starts: np.ndarray
    """Where each patch starts, within a group of images."""
    offsets: np.ndarray
    """Where each value of a patch lies from its start."""
    per_image: int
    run: int
    """How many consecutive `offsets` are neighbours in memory."""


@cache
def patches_of(shape: tuple[int, int, int], size: int, stride: int, channels_last: bool) -> Patches:
    """Locate the patches of a convolution with square filters whose side is `size`.

    Args:
        shape: The images' channels, height and width.
        size: The side of a filter.
        stride: The distance between neighbouring patches.
        channels_last: Whether the images lie in memory as [height, width, channel].
    """
    channels, height, width = shape
    places = np.arange(channels * height * width).reshape(height, width, channels)
    if not channels_last:
        places = places.reshape(channels, height, width).transpose(1, 2, 0)
    starts = places[: height - size + 1 : stride, : width - size + 1 : stride, 0].ravel()
    images_per_group = max(GROUP_FLOATS // places.size, 1)
    image_starts = np.arange(images_per_group) * places.size
    return Patches(
        starts=(image_starts[:, None] + starts).ravel(),
        offsets=places[:size, :size].flatten(),
        per_image=len(starts),
        run=size * channels if channels_last else 1,
    )


@kernel
def centre(images: np.ndarray, mean: float, result: np.ndarray) -> None:
    """Write `images - mean`, as float32, into the first rows of `result`."""
    for image in range(len(images)):
        for i in range(images.shape[1]):
            result[image, i] = np.float32(images[image, i]) - np.float32(mean)


@kernel
def convolve(
    images: np.ndarray, mean: float, patches: Patches, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """The [patch, filter] outputs for `images - mean`. `weight` is [value of a patch, filter]."""
    count = patches.per_image
    group = len(patches.starts) // patches.per_image
    outputs = empty(len(images) * count, weight.shape[1])
    centred = empty(group, images.shape[1])
    for first in range(0, len(images), group):
        centre(images[first : first + group], mean, centred)
        group_outputs = outputs[first * count : (first + group) * count]
        matmul(centred, patches.starts, patches.offsets, weight, bias, group_outputs)
    return outputs


@kernel
def parameter_gradients(
    images: np.ndarray, mean: float, patches: Patches, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the weight and the bias, given that of the outputs."""
    count = patches.per_image
    group = len(patches.starts) // patches.per_image
    filters = gradient.shape[1]
    centred = empty(group, images.shape[1])
    grad_weight = zeros(len(patches.offsets), filters)
    grad_bias = zeros(1, filters)
    for first in range(0, len(images), group):
        centre(images[first : first + group], mean, centred)
        group_gradient = gradient[first * count : (first + group) * count]
        matmul(centred, patches.offsets, patches.starts, group_gradient, grad_weight, grad_weight)
        add_column_sums(group_gradient, grad_bias)
    return grad_weight, grad_bias


@kernel
def image_gradients(
    image_size: int, patches: Patches, weight: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """The gradient of the images, given that of the outputs."""
    count = patches.per_image
    group = len(patches.starts) // patches.per_image
    values, filters = weight.shape
    grad_images = zeros(len(gradient) // count, image_size)
    grad_patches = empty(group * count, values)
    by_filter = transposed(weight)
    no_bias = zeros(1, values)
    unit_stride = np.int64(1)
    for first in range(0, len(grad_images), group):
        group_gradient = gradient[first * count : (first + group) * count]
        totals = grad_images[first:].ravel()
        matmul(
            group_gradient,
            filters,
            unit_stride,
            by_filter,
            no_bias,
            grad_patches[: len(group_gradient)],
        )
        for patch in range(len(group_gradient)):
            for value in range(0, values, patches.run):
                total = totals[patches.starts[patch] + patches.offsets[value] :]
                terms = grad_patches[patch, value:]
                for i in range(patches.run):
                    total[i] += terms[i]
    return grad_images
