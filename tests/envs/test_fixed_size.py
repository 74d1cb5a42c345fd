"""Text, a Sequence and MiniGrid's view, as a network gets them."""

import numpy as np
import pytest
from gymnasium import spaces

from qsweep.envs.fixed_size import text_flags, with_fixed_size
from qsweep.envs.images import Images
from qsweep.envs.registry import EnvFactory
from qsweep.envs.space_checks import OutsideSpace
from qsweep.envs.spaces import Encoder
from qsweep.errors import UserError

JOBS = spaces.Sequence(spaces.Box(0, 9, (2,), np.float32))


def encoder_of(space, rows=3):
    return Encoder.of(with_fixed_size(space, object(), rows, reads_cells=False))


def test_a_text_sets_a_flag_for_each_run_of_three_bytes():
    runs = [int.from_bytes(run) % 127 for run in (b" re", b"red", b"ed ")]
    assert np.flatnonzero(text_flags("red")).tolist() == sorted(runs)
    assert (text_flags("a red key") >= text_flags("red")).all()
    np.testing.assert_array_equal(text_flags([*b"red", 0, 0]), text_flags("red"))
    assert not text_flags("").any()


@pytest.mark.parametrize("form", [tuple, np.float32])
def test_a_sequence_is_padded_and_an_item_of_zeros_is_no_padding(form):
    found = encoder_of(JOBS)(form([[4, 5], [0, 0]]))
    assert found.tolist() == [4, 5, 1, 0, 0, 1, 0, 0, 0]
    assert not encoder_of(JOBS)(form([])).any()


def test_a_sequence_with_more_items_than_actions_is_refused():
    with pytest.raises(OutsideSpace, match="4 items"):
        encoder_of(JOBS)(np.ones((4, 2)))
    with pytest.raises(UserError, match="a Sequence of Boxes"):
        encoder_of(JOBS, rows=None)


def test_minigrids_cells_are_categories_and_its_mission_is_read():
    envs = EnvFactory("minigrid:MiniGrid-GoToDoor-5x5-v0").make_vector(8)
    envs.reset(np.arange(8), np.arange(8))
    values = envs.observe()["agent"].values
    raw = envs.raw_observations("agent")
    cells = values[:, 4:-127].reshape(8, 7, 7, 21)
    codes = np.stack([part.argmax(3) for part in np.split(cells, [11, 17], 3)], 3)
    np.testing.assert_array_equal(codes, [observation["image"] for observation in raw])
    missions = {observation["mission"] for observation in raw}
    assert len(np.unique(values[:, -127:], axis=0)) == len(missions) > 1


@pytest.mark.parametrize(
    ("wrappers", "images", "is_image"),
    [
        (["ImgObsWrapper"], Images.BYTES_BUT_CELLS, False),
        (["FullyObsWrapper", "ImgObsWrapper"], Images.BYTES_BUT_CELLS, False),
        (["RGBImgPartialObsWrapper", "ImgObsWrapper"], Images.BYTES_BUT_CELLS, True),
        (["ImgObsWrapper"], Images.BYTES, True),
    ],
)
def test_under_minigrids_wrappers_only_pictures_are_images(wrappers, images, is_image):
    wrappers = [(f"minigrid.wrappers:{name}", {}) for name in wrappers]
    env = EnvFactory("minigrid:MiniGrid-Empty-5x5-v0", wrappers=wrappers, images=images)
    assert env.spec.teams["agent"].encoder.pixels == is_image
