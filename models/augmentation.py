"""Random shifts of the images that are learned from (DrQ, Kostrikov et al. 2021)."""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.batches import Batch


def shifted(
    batch: Batch[np.ndarray], pixels: int, generator: np.random.Generator
) -> Batch[np.ndarray]:
    """The batch with each image moved at random, by up to `pixels` along each axis.

    An observation and its next observation move independently.
    """

    def moved(images: np.ndarray) -> np.ndarray:
        return shift(images, generator.integers(-pixels, pixels + 1, (len(images), 2)))

    batch = batch._replace(observation=moved(batch.observation))
    if batch.next_observation is None:
        return batch
    return batch._replace(next_observation=moved(batch.next_observation))


@kernel
def shift(images: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Crop [row, channel, height, width] images at [row, 2] offsets, with their edges repeated."""
    result = np.empty(images.shape, images.dtype)
    rows, channels, height, width = images.shape
    for row in range(rows):
        down = offsets[row, 0]
        across = min(max(offsets[row, 1], 1 - width), width - 1)
        first, stop = max(-across, 0), min(width - across, width)
        for channel in range(channels):
            for y in range(height):
                line = images[row, channel, min(max(y + down, 0), height - 1)]
                out = result[row, channel, y]
                for x in range(first):
                    out[x] = line[0]
                # Unsigned indices need no test for wrapping around, so this loop is vectorised.
                for x in range(first, stop):
                    out[np.uint64(x)] = line[np.uint64(x + across)]
                for x in range(stop, width):
                    out[x] = line[width - 1]
    return result
