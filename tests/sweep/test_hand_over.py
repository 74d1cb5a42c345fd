"""The winner's folder, the live study and the time limit."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import optuna
import pytest

import qsweep
from qsweep.pipeline.sweep import time_limit
from qsweep.pipeline.sweep.results.progress_lines import ProgressLines
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from tests.helpers import command
from tests.sweep.tiny import outputs, table, tiny

pytestmark = pytest.mark.usefixtures("importable")
WINNER = Path("outputs/sweep/winner")
RACE = {
    "sweep__strategy": "race",
    "sweep__max_cost": 8,
    "sweep__space": {"agent.learning_rate": {"low": 1e-3, "high": 0.2, "log": True}},
    "train__eval_every_steps": 0,
}


def test_the_winner_is_compared_exported_and_scored_without_training(unbroken):
    out, result = unbroken
    shutil.copytree(out / "sweep", "outputs/sweep")
    config = qsweep.load_config(WINNER / "params.yaml")
    qsweep.train(config, "trained", workers=1)
    qsweep.evaluate(config, "trained")
    (matchup,) = qsweep.compare("trained", WINNER).matchups.values()
    assert matchup.verdict.difference.value == 0 and not matchup.warning
    policy = WINNER / "train/seed-1/policy.safetensors"
    assert policy.read_bytes() == Path("trained/train/seed-1/policy.safetensors").read_bytes()
    command("export", policy, "winner.onnx")
    numbers = np.float32([[0.9, -0.5, -0.9], [-0.9, -0.5, 0.9]])
    actions = onnxruntime.InferenceSession("winner.onnx").run(
        ["actions"], {"observations": numbers}
    )[0]
    assert actions.tolist() == [0, 2]
    assert qsweep.evaluate(config, WINNER).iqm["return"] == result.score


def test_a_new_winner_leaves_no_old_score_and_takes_no_file_of_the_users(unbroken):
    shutil.copytree(unbroken[0] / "sweep", "outputs/sweep")
    qsweep.evaluate(qsweep.load_config(WINNER / "params.yaml"), WINNER)
    (WINNER / "evaluate/notes.txt").write_text("mine")
    config = tiny(**RACE, sweep__test_seeds=[1])
    qsweep.sweep(config, workers=1)
    qsweep.sweep(config, "clean", workers=1)
    left = {name for name in outputs().keys() - outputs("clean").keys() if ".qsweep/" not in name}
    assert left == {"winner/evaluate/notes.txt"}


def test_optuna_follows_a_running_sweep_and_a_users_live_db_is_left_alone(monkeypatch, caplog):
    caplog.set_level("INFO", "qsweep")
    seen = []
    ended = ProgressLines.ended

    def look(self, *arguments):
        ended(self, *arguments)
        storage = "sqlite:///outputs/sweep/live.db"
        seen.append(optuna.load_study(study_name="qsweep", storage=storage).trials)

    monkeypatch.setattr(ProgressLines, "ended", look)
    limits = {"length": {"max": 3}}
    qsweep.sweep(tiny(**RACE, sweep__test_seeds=[1], sweep__constraints=limits), workers=1)
    assert {trial.state.name for trial in seen[0]} == {"RUNNING"}
    rows = table()
    complete = [trial for trial in seen[-1] if trial.value is not None]
    assert len(complete) == 7 and complete[0].constraints == {"length at most 3": -2}
    for trial in complete:
        row = rows[trial.user_attrs["trial"]]
        assert trial.params == {"agent.learning_rate": float(row["agent.learning_rate"])}
        assert row["seeds"] != "1" or trial.value == float(row["value"])
    assert "live.db" not in outputs() and "leads with" in caplog.text

    Path("outputs/sweep/live.db").write_text("mine")
    with pytest.raises(qsweep.UserError, match=r"live\.db"):
        qsweep.sweep(tiny(**RACE), workers=1)


@pytest.fixture
def clock(monkeypatch):
    """A clock on which each new run takes a minute, and nothing else takes any time."""
    clock = SimpleNamespace(now=0.0)
    note_seconds = TrialRunner._note_seconds

    def take_a_minute(self, point, request, record):
        clock.now += 60 * (request.seconds > 0)
        note_seconds(self, point, request, record.model_copy(update={"seconds": 60.0}))

    monkeypatch.setattr(TrialRunner, "_note_seconds", take_a_minute)
    monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.slow
def test_the_time_limit_covers_the_test_and_later_calls_reach_the_whole_sweep(clock):
    config = tiny(**RACE, sweep__max_minutes=10.5)
    first = qsweep.sweep(config, workers=1)
    assert 8 * 60 <= clock.now <= 10.5 * 60
    assert first.winner and first.has_test and "ended the sweep early" in first.report.read_text()
    for calls in range(1, 6):  # noqa: B007
        clock.now = 0
        result = qsweep.sweep(config, workers=1)
        assert clock.now <= 10.5 * 60
        if "ended the sweep early" not in result.report.read_text():
            break
    qsweep.sweep(tiny(**RACE), "whole", workers=1)
    with_the_limit = {"best.yaml", "cheapest.yaml", "records.json"}
    whole = outputs("whole")
    assert {name for name, content in outputs().items() if content != whole[name]} == with_the_limit


def test_with_no_time_at_all_each_call_still_trains_one_run(clock):
    config = tiny(**RACE, sweep__max_minutes=1e-9)
    for calls in (1, 2, 3):
        result = qsweep.sweep(config, workers=1)
        assert clock.now == 60 * calls
    assert result.winner == 1 and not result.has_test and result.verdict.word == "cannot tell"
    assert (WINNER / "train/seed-7/policy.safetensors").is_file()


def test_a_trial_that_fails_does_not_use_up_a_calls_one_run():
    limit = time_limit.TimeLimit(1e-9)
    assert limit.admits(1, has_failed=lambda: True)
    assert limit.admits(1, has_failed=lambda: False)
    assert not limit.admits(1, has_failed=lambda: False)


def test_many_workers_do_not_shorten_one_run_of_the_test():
    assert time_limit.TimeLimit(10).share_for_test([15, 240], seeds=10, workers=8) == 255
