"""No finished run is trained twice, and no stale one is reused."""

from pathlib import Path

import qsweep
from benchmarks.kills import files_in
from tests.helpers import command, interrupted, tiny


def test_a_sixth_seed_trains_only_that_seed(trained):
    qsweep.train(tiny(changes={"train.seeds": [0, 1, 2, 3, 4]}))
    six = tiny(changes={"train.seeds": [0, 1, 2, 3, 4, 5], "train.checkpoint_every_seconds": 9})
    qsweep.train(six)
    assert trained == [0, 1, 2, 3, 4, 5]
    qsweep.train(six, "at once")
    assert files_in(Path("outputs/train")) == files_in(Path("at once/train"))


def test_other_params_train_and_going_back_to_the_first_does_not(trained):
    for gamma in (0.5, 0.9, 0.5):
        qsweep.train(tiny(changes={"agent.gamma": gamma}))
    assert trained == [0, 1, 0, 1]


def test_an_interruption_keeps_the_seeds_that_had_finished(trained):
    interrupted(tiny(), at_step=100, seed=1)
    qsweep.train(tiny())
    assert trained == [0, 1, 1]


def test_a_damaged_result_is_trained_again(trained):
    expected = qsweep.train(tiny()).curves.read_bytes()
    cut, altered = Path("outputs/.qsweep/results").iterdir()
    cut.write_bytes(cut.read_bytes()[:-9])
    altered.write_text(altered.read_text().replace('"updates":', '"updates":1', 1))
    assert qsweep.train(tiny()).curves.read_bytes() == expected
    assert trained == [0, 1, 0, 1]


def test_fresh_trains_again_and_what_it_replaces_is_never_used_again(trained):
    qsweep.train(tiny())
    interrupted(tiny(), at_step=100, fresh=True)
    qsweep.train(tiny())
    assert trained == [0, 1, 0, 0, 1]


def test_kept_state_outlasts_other_runs_until_clean_is_told_to_delete_it(trained):
    kept = [tiny(changes={"train.seeds": [seed], "train.keep_state": True}) for seed in (0, 1)]
    for config in kept:
        qsweep.train(config)
    before = files_in(Path("outputs"))
    listed = command("clean")
    assert "seed 0, at step 200" in listed and "seed 1" not in listed and "1 finished" in listed
    assert files_in(Path("outputs")) == before
    qsweep.train(tiny(changes={"train.seeds": [0], "train.continue_from": "outputs"}), "further")

    assert command("clean", "--yes").startswith(listed.rpartition("No result")[0])
    assert "Nothing" in command("clean")
    del trained[:]
    for config in reversed(kept):
        qsweep.train(config)
    assert trained == [0]


def test_checkpoints_outlast_the_copy_in_which_dvc_runs_an_experiment(
    tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "qsweep")
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    copies = [tmp_path / ".dvc/tmp/exps" / name for name in ("first", "second")]
    for copy in copies:
        copy.mkdir(parents=True)
    monkeypatch.chdir(copies[0])
    interrupted(tiny(), at_step=100)
    monkeypatch.chdir(copies[1])
    qsweep.train(tiny())
    assert "Resuming seed 0 from the checkpoint at step 100" in caplog.text
