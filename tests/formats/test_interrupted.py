"""Runs that qsweep 0.1.0 left interrupted, beside the curves that it went on to give them."""

import shutil
from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from tests.helpers import FIXTURES, read_json, rows, with_earlier_defaults


def stored(kind, changes=None):
    shutil.copytree(FIXTURES / "v1/interrupted" / kind, "outputs", dirs_exist_ok=True)
    return with_earlier_defaults("outputs/params.yaml", changes or {})


def numbers(path, seeds):
    return [
        {name: float(cell) for name, cell in row.items() if cell}
        for row in rows(path)
        if int(row["seed"]) in seeds
    ]


@pytest.mark.parametrize("kind", ["dqn", "pqn", "teams", "atari"])
def test_it_goes_on_as_the_release_would_have_but_for_rounding(kind, caplog):
    training = qsweep.train(stored(kind, {"train.continue_from": "outputs"}))
    # The third Atari seed had not begun, so it starts from this version's first weights.
    found, expected = (
        numbers(file, (3, 5)) for file in (training.curves, "outputs/finished-curves.csv")
    )
    found = [{name: row[name] for name in old} for row, old in zip(found, expected, strict=True)]
    assert found == [pytest.approx(row, rel=1e-3, abs=1e-6) for row in expected]
    assert "cannot be restored" not in caplog.text
    assert "0.1.0" in read_json("outputs/train/summary.json")["reason"]


def test_with_noise_and_priorities_it_goes_on_with_other_draws():
    training = qsweep.train(stored("rainbow", {"train.continue_from": "outputs"}))
    found, expected = (
        numbers(file, [0]) for file in (training.curves, "outputs/finished-curves.csv")
    )
    assert found[:3] == expected[:3]
    assert found[-1]["updates"] == expected[-1]["updates"]
    assert found[3]["loss"] == pytest.approx(expected[3]["loss"], rel=0.05)


def test_a_plain_rerun_says_how_to_go_on_and_keeps_the_state(caplog):
    caplog.set_level("INFO")
    config = stored("dqn")
    before = files_in(Path("outputs/.qsweep/resume"))
    qsweep.train(config)
    assert "-S train.continue_from=outputs" in caplog.text
    assert files_in(Path("outputs/.qsweep/resume")) == before


@pytest.mark.parametrize(
    "change",
    [{"model.hidden": [30]}, {"env.num_envs": 2}, {"env.id": "Acrobot-v1"}, {"train.seeds": [9]}],
    ids=str,
)
def test_params_that_do_not_fit_it_are_refused(change):
    with pytest.raises(qsweep.UserError, match=r"train\.continue_from"):
        qsweep.train(stored("dqn", change | {"train.continue_from": "outputs"}))
