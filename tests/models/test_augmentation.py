import numpy as np
import pytest

from qsweep.models.augmentation import shift, shifted
from qsweep.models.batches import Batch


@pytest.mark.parametrize("pixels", [1, 4, 9])
def test_a_shift_is_a_crop_of_the_image_with_its_edges_repeated(pixels):
    generator = np.random.default_rng(pixels)
    images = generator.integers(256, size=(50, 2, 5, 7), dtype="u1")
    offsets = generator.integers(-pixels, pixels + 1, (50, 2))
    padded = np.pad(images, [(0, 0), (0, 0), (pixels, pixels), (pixels, pixels)], "edge")
    crops = [x[:, y : y + 5, z : z + 7] for x, (y, z) in zip(padded, offsets + pixels, strict=True)]
    np.testing.assert_array_equal(shift(images, offsets), np.array(crops), strict=True)


def test_every_shift_occurs_and_the_next_observation_has_one_of_its_own():
    images = np.zeros((2000, 1, 7, 7), np.uint8)
    images[:, :, 3, 3] = 1
    batch = shifted(Batch(images, None, None, None, images), 2, np.random.default_rng(0))
    now, later = (
        x.reshape(2000, -1).argmax(1) for x in (batch.observation, batch.next_observation)
    )
    assert set(now) == set(later) == {7 * y + x for y in range(1, 6) for x in range(1, 6)}
    assert (now == later).mean() == pytest.approx(1 / 25, abs=0.02)
    assert images[:, 0, 3, 3].all()
