"""Shrinking a grey image by averaging over areas, with the same bits on every CPU.

The result is that of OpenCV's `INTER_AREA` on x86. OpenCV itself rounds some pixels otherwise on
ARM, where its compiler fuses multiplications with additions.
"""

import math
from functools import cache

import cv2
import numpy as np

from qsweep.compiler import kernel

MIN_OVERLAP = 1e-3
ROUNDER = np.float32(2**23)
"""A number that is added to round to a whole one. The oldest x86 CPUs cannot round directly."""

cv2.setNumThreads(0)


def area_resize(image: np.ndarray, size: int) -> np.ndarray:
    """A uint8 [height, width] image, resized to a square with sides of `size` pixels."""
    height, width = image.shape
    if size > min(height, width) or height % size == width % size == 0:
        # To enlarge a side, or to shrink both by whole factors, OpenCV sums in integers.
        return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    return _resize(image, *_overlaps(height, size), *_overlaps(width, size))


@cache
def _overlaps(length: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The [term, result] pixels that each result covers along one side, and their shares."""
    scale = 1 / (size / length)
    starts = np.arange(size) * scale
    pixels = np.floor(starts) + np.arange(math.ceil(scale) + 1)[:, None]
    overlap = np.minimum(pixels + 1, starts + scale) - np.maximum(pixels, starts)
    is_covered = (overlap > MIN_OVERLAP) & (pixels < length)
    shares = np.where(is_covered, overlap / np.minimum(scale, length - starts), 0)
    return pixels.clip(max=length - 1).astype(np.uint64), shares.astype(np.float32)


@kernel
def _resize(
    image: np.ndarray,
    rows: np.ndarray,
    row_shares: np.ndarray,
    columns: np.ndarray,
    column_shares: np.ndarray,
) -> np.ndarray:
    size = rows.shape[1]
    narrowed = np.zeros((len(image), size), np.float32)
    for y in range(len(image)):
        for term in range(len(columns)):
            for x in range(size):
                narrowed[y, x] += np.float32(image[y, columns[term, x]]) * column_shares[term, x]
    result = np.empty((size, size), np.uint8)
    totals = np.zeros((size, size), np.float32)
    for y in range(size):
        for term in range(len(rows)):
            row = rows[term, y]
            share = row_shares[term, y]
            for x in range(size):
                totals[y, x] += share * narrowed[row, x]
        for x in range(size):
            result[y, x] = (totals[y, x] + ROUNDER) - ROUNDER
    return result
