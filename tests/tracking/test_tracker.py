"""The tracker with its real sending process, on the project's own store."""

import json
import logging
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from qsweep.pipeline.tracking.delivery import is_alive
from qsweep.pipeline.tracking.outbox import Outbox
from qsweep.pipeline.tracking.tracker import Tracker, tracker_for
from tests.end_to_end.projects import dvc
from tests.helpers import tiny
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name

WAITING_RUNS = """
import signal, sys, time
from qsweep.pipeline.tracking.tracker import Tracker
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
with Tracker("maze") as tracker:
    for name in sys.argv[1:]:
        tracker.run(name, name).metrics(1, {"loss": 0.5})
    tracker.flush()
    print("logged", flush=True)
    time.sleep(100)
"""
ONE_CHILD = """
import sys
from qsweep.pipeline.tracking.tracker import Tracker
with Tracker("maze") as tracker:
    parent = tracker.run("parent", "parent")
    tracker.run(sys.argv[1], sys.argv[1], parent=parent).metrics(1, {"loss": 0.5})
assert not {"mlflow", "torch"} & set(sys.modules)
"""


def start(script, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def start_waiting(*names):
    process = start(WAITING_RUNS, *names)
    assert process.stdout.readline() == b"logged\n"
    (sender,) = psutil.Process(process.pid).children()
    return process, sender


def statuses(folder):
    return {name: run.info.status for name, run in runs_by_name(client_of(folder), "maze").items()}


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_everything_is_in_the_real_project_when_the_block_ends(tmp_path, monkeypatch, caplog):
    root = tmp_path / "real project"
    add_empty_store(root)
    monkeypatch.setenv("DVC_ROOT", str(root))
    git = ["git", "-C", root, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    checkpoint = Path("checkpoint")
    checkpoint.write_bytes(b"weights")

    with pytest.raises(ZeroDivisionError), Tracker("maze") as tracker:
        parent = tracker.run("it's\nany key", "parent", params={"model.hidden": [64, 64]})
        child = tracker.run("child", "child", tags={"seed": 3}, parent=parent)
        child.metrics(10, {"loss": 0.25, "q": float("inf"), "return": float("nan")})
        child.artifact(checkpoint, "checkpoints/step-10.safetensors")
        checkpoint.write_bytes(b"replaced")
        child.finish()
        child.tags({"late": "too"})
        raise ZeroDivisionError

    client = client_of(root)
    runs = runs_by_name(client, "maze")
    assert statuses(root) == {"parent": "FAILED", "child": "FINISHED"}
    assert runs["parent"].data.params == {"model.hidden": "[64, 64]"}
    assert runs["child"].data.metrics == {"loss": 0.25}
    expected_tags = {
        "seed": "3",
        "late": "too",
        "mlflow.parentRunId": runs["parent"].info.run_id,
        "mlflow.source.git.commit": subprocess.check_output([*git, "rev-parse", "HEAD"])
        .decode()
        .strip(),
    }
    assert expected_tags.items() <= runs["child"].data.tags.items()
    (stored,) = root.glob("mlartifacts/*/*/artifacts/checkpoints/step-10.safetensors")
    assert stored.read_bytes() == b"weights"
    assert not Outbox.of_current_store(root).journals()
    assert b".qsweep" not in subprocess.check_output([*git, "status", "--short"])
    assert {path.name for path in tmp_path.iterdir()} == {"real project", "checkpoint"}
    assert not warnings_in(caplog)


def test_a_disabled_tracker_writes_nothing(tmp_path):
    with Tracker("maze", enabled=False) as tracker:
        run = tracker.run("a", "a")
        run.metrics(1, {"loss": 1})
        run.artifact(b"", "a.txt")
        run.model(Path("missing"))
        tracker.flush()
    assert not list(tmp_path.iterdir())


def test_ctrl_c_to_the_process_group_marks_the_run_killed(tmp_path):
    add_empty_store(tmp_path)
    process, _ = start_waiting("a")
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=60)
    assert statuses(tmp_path) == {"a": "KILLED"}


def test_the_sender_of_a_killed_process_records_that_and_ends(tmp_path):
    add_empty_store(tmp_path)
    process, sender = start_waiting("a")
    process.kill()
    process.communicate(timeout=1)
    while sender.is_running() and sender.status() != psutil.STATUS_ZOMBIE:
        psutil.wait_procs([sender], timeout=0.1)
    assert statuses(tmp_path) == {"a": "KILLED"}


def test_the_next_tracker_tidies_up_after_the_dead_but_not_the_living(tmp_path):
    add_empty_store(tmp_path)
    living, its_sender = start_waiting("shared")
    its_sender.kill()
    try:
        dead, its_sender = start_waiting("dead", "resumed", "shared")
        its_sender.kill()
        dead.kill()
        dead.communicate()
        with Tracker("maze") as tracker:
            run = tracker.run("resumed", "resumed")
            run.metrics(1, {"loss": 0.5})
            run.metrics(2, {"loss": 0.25})
    finally:
        living.kill()
        living.communicate()
    assert statuses(tmp_path) == {"dead": "KILLED", "resumed": "FINISHED", "shared": "RUNNING"}
    client = client_of(tmp_path)
    runs = runs_by_name(client, "maze")
    assert history(client, runs["dead"], "loss") == [(1, 0.5)]
    assert history(client, runs["resumed"], "loss") == [(1, 0.5), (2, 0.25)]


@pytest.mark.slow
def test_eight_processes_start_where_a_kill_left_half_a_store(tmp_path):
    (tmp_path / ".qsweep").mkdir()
    (tmp_path / ".qsweep/new-store.db").write_bytes(b"SQLite format 3\0 and no more")
    names = [f"seed-{seed}" for seed in range(8)]
    processes = [start(ONE_CHILD, name) for name in names]
    assert [process.communicate(timeout=200) for process in processes] == [(b"", b"")] * 8
    assert statuses(tmp_path) == dict.fromkeys(["parent", *names], "FINISHED")
    assert {path.name for path in tmp_path.iterdir()} == {".qsweep", "mlflow.db"}


def test_a_broken_store_and_a_failed_copy_are_warnings(tmp_path, caplog):
    (tmp_path / "mlflow.db").write_bytes(b"not a database" * 100)
    with Tracker("maze") as tracker:
        run = tracker.run("a", "a")
        run.artifact(Path("missing"), "one.txt")
        run.artifact(Path("missing"), "two.txt")
    incomplete, unsent = warnings_in(caplog)
    assert "incomplete" in incomplete
    assert "not a database" in unsent
    assert "qsweep sync" in unsent


def test_an_outbox_that_cannot_be_written_is_one_warning(tmp_path, caplog):
    (tmp_path / ".qsweep").touch()
    with Tracker("maze") as tracker:
        tracker.run("a", "a").metrics(1, {"loss": 1})
    assert len(warnings_in(caplog)) == 1


def senders():
    children = filter(is_alive, psutil.Process().children())
    return {child.pid for child in children if "tracking.sender" in " ".join(child.cmdline())}


def test_one_sender_serves_every_call_also_after_the_store_was_deleted(tmp_path):
    started = []
    for name in ("before", "after"):
        (tmp_path / "mlflow.db").unlink(missing_ok=True)
        add_empty_store(tmp_path)
        with Tracker("maze") as tracker:
            tracker.run(name, name).metrics(1, {"loss": 0.5})
        started.append(senders())
    assert statuses(tmp_path) == {"after": "FINISHED"}
    assert len(started[0]) == 1 and started[0] == started[1]


@pytest.mark.slow
def test_a_call_follows_a_change_of_store_and_replaces_a_dead_sender(tmp_path, monkeypatch):
    for name in ("first", "second"):
        add_empty_store(tmp_path / name)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{name}/mlflow.db")
        with Tracker("maze") as tracker:
            tracker.run(name, name)
    (sender,) = map(psutil.Process, senders())
    sender.kill()
    sender.wait()
    with Tracker("maze") as tracker:
        tracker.run("third", "third")
    assert statuses(tmp_path / "first") == {"first": "FINISHED"}
    assert statuses(tmp_path / "second") == {"second": "FINISHED", "third": "FINISHED"}


@pytest.mark.parametrize(
    ("chosen", "variable", "expected"),
    [(None, "", "CartPole-v1"), (None, "theirs", "theirs"), ("mine", "theirs", "mine")],
)
def test_the_params_name_the_experiment_or_else_mlflows_variable(
    tmp_path, monkeypatch, chosen, variable, expected
):
    add_empty_store(tmp_path)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", variable)
    config = tiny(changes={"tracking.enabled": True, "tracking.experiment": chosen})
    with tracker_for(config) as tracker:
        tracker.run("a", "a")
    assert list(runs_by_name(client_of(tmp_path), expected)) == ["a"]


STAGE = """
import json, sys
from pathlib import Path
from qsweep.pipeline.tracking.tracker import Tracker
with Tracker("maze") as tracker:
    tracker.run(sys.argv[1], sys.argv[1]).metrics(1, {"loss": 0.5})
    tracker.leave_to_next_stage()
left = list(Path(".qsweep").glob("outbox-v2/*/*/*.jsonl"))
print("sender", json.loads(Path(".qsweep/sender.json").read_text())[2], bool(left))
"""


def reproduce(commands, *target):
    """For each stage, its sender and whether it left something in the outbox."""
    Path("stage-of-qsweep").write_text(STAGE)
    stages = {name: {"cmd": command} for name, command in commands.items()}
    Path("dvc.yaml").write_text(json.dumps({"stages": stages}))
    dvc("init", "--no-scm")
    return re.findall(r"sender (\d+) (\w+)", dvc("repro", *target))


BOTH = {name: f"python stage-of-qsweep {name}" for name in ("train", "evaluate")}


@pytest.mark.slow
def test_a_pipeline_has_one_sender_for_which_only_its_last_stage_waits(tmp_path):
    add_empty_store(tmp_path)
    (first, train_left), (second, evaluate_left) = reproduce(BOTH)
    assert first == second and (train_left, evaluate_left) == ("True", "False")
    assert statuses(tmp_path) == dict.fromkeys(BOTH, "FINISHED")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commands", "target"), [(BOTH, ["train"]), ({"train": BOTH["train"]}, [])]
)
def test_train_waits_if_no_stage_follows(tmp_path, commands, target):
    add_empty_store(tmp_path)
    assert [left for _, left in reproduce(commands, *target)] == ["False"]
    assert statuses(tmp_path) == {"train": "FINISHED"}


@pytest.mark.slow
def test_a_stage_with_a_store_of_its_own_gets_a_sender_of_its_own(tmp_path):
    for folder in (tmp_path, tmp_path / "team"):
        add_empty_store(folder)
    elsewhere = f"env MLFLOW_TRACKING_URI=sqlite:///team/mlflow.db {BOTH['evaluate']}"
    reproduce(BOTH | {"evaluate": elsewhere})
    assert statuses(tmp_path / "team") == {"evaluate": "FINISHED"}
