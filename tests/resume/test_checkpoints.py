from pathlib import Path

import numpy as np
import pytest

from qsweep import UserError
from qsweep.models.replay.ring import Ring
from qsweep.pipeline.resume import checkpoints
from qsweep.pipeline.resume.checkpoints import Checkpoints

FOLDER = Path("resume")


def blocks():
    return {path.name for path in FOLDER.glob("block-*")}


@pytest.fixture
def rows(monkeypatch):
    """A ring's array of ten blocks, with ten rows each."""
    monkeypatch.setattr(checkpoints, "BLOCK_BYTES", 2 * 10 * 8)
    return np.zeros((100, 2), np.int64)


def test_only_changed_blocks_are_written_across_restarts_and_laps(rows):
    written = 0
    for more, new_blocks in [(55, 6), (3, 1), (0, 0), (42, 5), (5, 2), (3, 1), (100, 10)]:
        saver = Checkpoints(FOLDER)
        saver.load()
        for _ in range(more):
            rows[written % 100] = written + 1
            rows[max(written - 1, 0) % 100] *= -1
            written += 1
        before = blocks()
        saver.save({"ring": Ring(rows, written, unsettled=2)})
        assert len(blocks() - before) == new_blocks
        assert len(blocks()) <= 20
        assert len(list(FOLDER.glob("checkpoint-*"))) <= 2
        np.testing.assert_array_equal(Checkpoints(FOLDER).load()["ring"].array, rows)


def test_a_flipped_bit_in_a_block_that_both_checkpoints_share_is_never_used(rows, caplog):
    saver = Checkpoints(FOLDER)
    for written in (50, 60):
        saver.save({"ring": Ring(rows, written, unsettled=0)})
    shared = FOLDER / min(blocks())
    shared.write_bytes(b"\1" + shared.read_bytes()[1:])
    assert Checkpoints(FOLDER).load() is None
    assert "Starting afresh" in caplog.text


def test_a_newer_format_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(checkpoints.VERSIONS, "resume state", 99)
        Checkpoints(FOLDER).save({})
    with pytest.raises(UserError, match=r"checkpoint-.* has resume state format version 99"):
        Checkpoints(FOLDER).load()


def test_a_parameter_without_axes_keeps_its_shape(tmp_path):
    Checkpoints(tmp_path).save({"gain": np.array(1.5, np.float32)})
    assert Checkpoints(tmp_path).load()["gain"].shape == ()
