"""Images of every usual form, and observations that are not in their space."""

import numpy as np
import pytest
from gymnasium import spaces

from qsweep.envs.actions import Actions, Layout
from qsweep.envs.images import Images, as_rgb
from qsweep.envs.space_checks import OutsideSpace
from qsweep.envs.spaces import Encoder
from qsweep.errors import UserError

BYTES = spaces.Box(0, 255, (2, 2), np.uint8)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((9, 8), (0, 1)),
        ((9, 8, 3), (2, 0, 1)),
        ((3, 9, 8), (0, 1, 2)),
        ((20, 20, 12), (2, 0, 1)),
        ((20, 30, 12), (2, 0, 1)),
        ((8, 8, 17), (2, 0, 1)),
        ((12, 20, 20), (0, 1, 2)),
        ((4, 9, 8, 3), (0, 3, 1, 2)),
        ((4, 3, 9, 8), (0, 1, 2, 3)),
    ],
)
def test_images_get_their_channels_first(shape, axes):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    expected = image.transpose(axes)
    encoder = Encoder(Encoder.of(spaces.Box(0, 255, shape, np.uint8)).description)
    assert np.array_equal(encoder(image), expected.reshape(-1, *expected.shape[-2:]))
    assert encoder.shape == encoder(image).shape


@pytest.mark.parametrize(("shape", "encoded"), [((20, 20, 12),) * 2, ((4, 9, 8, 3), (864,))])
def test_policies_of_version_1_see_images_as_they_did(shape, encoded):
    encoder = Encoder.of(spaces.Box(0, 255, shape, np.uint8), images=Images.THREE_AXES)
    assert encoder.shape == encoded
    assert encoder.description.keys() == {"space", "pixels", "scaling"}


def test_a_bounded_image_is_mapped_to_bytes_only_on_request():
    space, image = spaces.Box(-1, 1, (1, 3)), np.array([[-1, 0.2, 1]], np.float32)
    assert Encoder.of(space)(image).tolist() == image[0].tolist()
    encoder = Encoder.of(space, images=Images.BOUNDED)
    assert encoder(image).tolist() == [[[0, 153, 255]]]
    with pytest.raises(OutsideSpace, match="outside its bounds, -1 to 1"):
        encoder(255 * image)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(2), -1, r"value -1, which is not in Discrete\(2\)"),
        (spaces.Discrete(2, start=1), 0, "value 0"),
        (spaces.Discrete(2), 0.5, "value 0.5"),
        (spaces.MultiDiscrete([2, 3]), [2, 0], "not in MultiDiscrete"),
        (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), (0, -1), "value -1"),
        (spaces.Dict(fuel=spaces.Box(0, 9, (1,), np.int64)), {"fuel": [0.5]}, "int64 cannot"),
        (spaces.Box(0, 1, (2,), np.uint8), np.array([0.2, 0.8], "f"), "float32 value 0.8.* uint8"),
        (BYTES, np.full((2, 2), 0.5), "float64 value 0.5"),
        (BYTES, np.full((2, 2), 300), "int64 value 300"),
        (BYTES, np.zeros((1, 2), np.uint8), r"shape \(1, 2\)"),
    ],
)
def test_what_encoding_would_falsify_is_refused(space, value, message):
    with pytest.raises(OutsideSpace, match=message):
        Encoder.of(space)(value)


def test_what_encoding_keeps_is_taken():
    assert Encoder.of(BYTES)(np.full((2, 2), 200.4)).max() == 200
    assert Encoder.of(spaces.Box(0, 1, (1,)))(np.array([7.5])).tolist() == [7.5]


def test_huge_spaces_are_refused_by_their_size():
    with pytest.raises(UserError, match="100,000,000 actions"):
        Actions.of(spaces.Discrete(10**8), "game", Layout())
    with pytest.raises(UserError, match="1,000,000,000 values"):
        Encoder.of(spaces.Discrete(10**9))


@pytest.mark.parametrize("shape", [(6, 8), (6, 8, 1), (6, 8, 3), (6, 8, 4), (3, 6, 8)])
@pytest.mark.parametrize("white", [True, 1.0, 255.0, 255])
def test_any_usual_frame_becomes_rgb(shape, white):
    frame = as_rgb(np.full(shape, white))
    assert (frame.shape, frame.dtype, frame.min()) == ((6, 8, 3), np.uint8, 255)
