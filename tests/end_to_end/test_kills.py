"""Real processes, stopped by real signals and a real limit on file size."""

import os
import resource
import signal
import socket
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

import qsweep
from benchmarks.kills import (
    Blow,
    Command,
    files_in,
    random_blows,
    strike,
    train_arguments,
    train_through,
)
from tests.helpers import interrupted, tiny
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name

HERE, TRAINED, RESUME = Path(), Path("outputs/train"), Path("outputs/.qsweep/resume")
SHORT = {"train.total_steps": 1200, "train.checkpoint_every_seconds": 600}


@pytest.fixture
def start():
    def start_command(arguments, *prepare):
        return Command(HERE, arguments, *prepare)

    return start_command


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train_through([], train_arguments("dqn", SHORT), folder)
    return files_in(folder / TRAINED)


def stop_at(step, number=signal.SIGTERM):
    return partial(strike, Blow(step, signal=number))


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        "defaults",
        "rainbow",
        "gru-pqn",
        "actor-learner",
        "gru-teams",
        "lunar-lander",
        "breakout",
        "history",
        "novelty",
        "rows",
        "ordered",
    ],
)
def test_a_run_killed_at_random_ends_with_the_same_bytes(scenario):
    rarely = {"train.checkpoint_every_seconds": 600}
    train_through([], train_arguments(scenario, rarely), Path("whole"))
    blows = random_blows(scenario, 2 if scenario == "breakout" else 4, seed=0)
    resumed = train_through(blows, train_arguments(scenario), Path("broken"))
    assert max(resumed) > 0
    expected = files_in("whole" / TRAINED)
    assert {"curves.csv", "episodes.csv", "seed-0/policy.safetensors"} <= expected.keys()
    assert files_in("broken" / TRAINED) == expected
    assert not files_in("broken" / RESUME)


def test_ctrl_c_and_sigterm_save_the_very_step(start, unbroken):
    arguments = train_arguments("dqn", SHORT)
    code, output = start(arguments, stop_at(400, signal.SIGINT)).finish()
    assert code == 130
    assert "Stopped by SIGINT. Step 400 of seed 0 is saved" in output
    code, output = start(arguments, stop_at(800)).finish()
    assert code == 143
    assert "checkpoint at step 400" in output
    assert "Traceback" not in output
    while_storing_the_result = Blow(1200, file_operations=1, signal=signal.SIGTERM)
    assert start(arguments, partial(strike, while_storing_the_result)).finish()[0] == 143
    assert start(arguments).finish()[0] == 0
    assert files_in(TRAINED) == unbroken


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "fallback"),
    [("checkpoint-*", "checkpoint at step 400"), ("block-*", "checkpoint at step 400"), ("*", "")],
)
def test_damaged_resume_state_costs_time_only(pattern, fallback, start, unbroken):
    arguments = train_arguments("dqn", SHORT)
    for step in (400, 800):
        start(arguments, stop_at(step)).finish()
    files = sorted(RESUME.glob(f"train/*/{pattern}"))
    for file in files[-1:] if fallback else files:
        file.write_bytes(file.read_bytes()[:-1])
    code, output = start(arguments).finish()
    assert code == 0
    assert "is damaged" in output
    assert (fallback or "Starting afresh") in output
    assert files_in(TRAINED) == unbroken


@pytest.mark.slow
def test_a_full_disk_is_explained_and_keeps_the_last_checkpoint(start, unbroken):
    start(train_arguments("dqn", SHORT), stop_at(400)).finish()
    kept = files_in(RESUME)
    small_disk = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4000, 4000))
    often = train_arguments("dqn", SHORT | {"train.checkpoint_every_seconds": 0})
    code, output = start(often, small_disk).finish()
    assert code == 1
    assert "Could not write" in output
    assert "The last checkpoint is kept" in output
    assert "Traceback" not in output
    assert files_in(RESUME).keys() == kept.keys()
    assert "checkpoint at step 400" in start(train_arguments("dqn", SHORT)).finish()[1]
    assert files_in(TRAINED) == unbroken

    render = ["render-rollouts", *often[1:]]
    code, output = start(render, small_disk).finish()
    assert code == 1
    assert "Is the disk full?" in output
    assert not files_in(Path("outputs/rollouts"))


@pytest.mark.slow
def test_a_quick_trial_starts_afresh_and_leaves_the_interrupted_run_to_resume(start, unbroken):
    start(train_arguments("dqn", SHORT), stop_at(400)).finish()
    code, output = start(train_arguments("dqn", SHORT | {"train.total_steps": 100})).finish()
    assert code == 0
    assert "also holds the state" in output and "Resuming" not in output
    assert "checkpoint at step 400" in start(train_arguments("dqn", SHORT)).finish()[1]
    assert files_in(TRAINED) == unbroken
    assert not files_in(RESUME)


@pytest.mark.slow
def test_a_second_run_at_the_same_folder_is_refused(start, unbroken):
    first = start(train_arguments("dqn", SHORT), stop_at(400, signal.SIGSTOP))
    while psutil.Process(first.process.pid).status() != psutil.STATUS_STOPPED:
        time.sleep(0.05)
    try:
        code, output = start(train_arguments("dqn", SHORT | {"agent.gamma": 0.5})).finish()
    finally:
        os.kill(first.process.pid, signal.SIGCONT)
    assert code == 2
    assert "Another run is writing to outputs" in output
    assert first.finish()[0] == 0
    assert files_in(TRAINED) == unbroken


@pytest.mark.slow
def test_an_environment_that_cannot_be_restored_goes_on_and_says_so(caplog):
    troubled = {"env.id": "tests.troubles:Troubled", "env.kwargs.trouble": "unseeded"}
    interrupted(tiny(changes=troubled), at_step=108)
    caplog.set_level("INFO", "qsweep")
    assert qsweep.train(tiny(changes=troubled)).policies
    assert "checkpoint at step 108" in caplog.text
    assert "cannot be restored exactly" in caplog.text


def histories(client, experiment):
    return {
        (name, metric): history(client, run, metric)
        for name, run in runs_by_name(client, experiment).items()
        for metric in run.data.metrics.keys() - {"steps_per_second"}
    }


@pytest.mark.slow
def test_mlflow_ends_with_the_same_runs_and_history(start, unbroken, monkeypatch):
    add_empty_store(HERE)
    client = client_of(HERE)
    tracked = SHORT | {"tracking.enabled": True}
    arguments = train_arguments("dqn", tracked | {"tracking.experiment": "broken"})
    assert start(arguments, stop_at(300)).finish()[0] == 143
    stopped = {run.info.run_id: run.info.status for run in runs_by_name(client, "broken").values()}
    assert list(stopped.values()) == ["KILLED"] * 3
    # Steps 300 to 900 are logged, lost, and trained again.
    assert start(arguments, stop_at(900, signal.SIGKILL)).finish()[0] == -9
    assert start(arguments).finish()[0] == 0
    ended = {run.info.run_id: run.info.status for run in runs_by_name(client, "broken").values()}
    assert ended == dict.fromkeys(stopped, "FINISHED")
    assert files_in(TRAINED) == unbroken
    assert not [path for path in files_in(Path("mlartifacts")) if "checkpoint-" in path]

    # The unbroken run meets a server that is down, and is sent to the store afterwards.
    with socket.socket() as down, monkeypatch.context() as patch:
        down.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{down.getsockname()[1]}")
        whole = train_arguments("dqn", tracked | {"tracking.experiment": "whole"})
        code, output = start(whole).finish()
    assert code == 0
    assert "`qsweep sync` sends them" in output
    assert files_in(TRAINED) == unbroken
    assert start(["sync", "--redirect"]).finish()[0] == 0
    expected = histories(client, "whole")
    assert len(expected) > 20
    assert histories(client, "broken") == expected
