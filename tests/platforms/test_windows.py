"""What Windows does otherwise. These tests bring it about on any system."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.runs.executors import WorkerPool
from qsweep.pipeline.runs.isolated_runs import IsolatedRuns
from qsweep.pipeline.training.job import Progressed
from qsweep.pipeline.user_code import processes
from tests.helpers import rows, tiny

GAMES = """
import os, stat, gymnasium

class Paid(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.wage(), True, False, {}

    def wage(self):
        assert not stat.S_ISFIFO(os.fstat(0).st_mode), "standard input is the parent's pipe"
        return 0.0

class Rare(Paid):
    '''It pays too seldom for the witness, so only what it was seen to read can tell.'''

    steps = 0

    def wage(self):
        self.steps += 1
        if self.steps != 25:
            return 0.0
        return os.path.exists("holiday") + float(os.environ.get("bonus", 0))
"""
CLOSED_PIPE = """
import errno, io, signal, sys
from qsweep.interrupts import HANG_UP, hang_up_when_output_closes

class Closed(io.FileIO):
    def write(self, data):
        raise OSError(errno.EINVAL, "Invalid argument")

sys.stdout = sys.__stdout__ = io.TextIOWrapper(io.BufferedWriter(Closed(1, "w", closefd=False)))
signal.signal(HANG_UP, lambda *_: print("hung up", file=sys.stderr))
hang_up_when_output_closes()
print("step")
"""


@pytest.fixture(autouse=True)
def games(tmp_path, monkeypatch):
    Path("games.py").write_text(GAMES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "games", raising=False)


@pytest.fixture
def without_fork(monkeypatch):
    monkeypatch.setattr(processes, "CAN_FORK", False)
    monkeypatch.setattr(processes, "_starter", None)
    yield
    if processes._starter:
        processes._starter.close()


@pytest.mark.slow
@pytest.mark.usefixtures("without_fork")
@pytest.mark.parametrize(("env", "kind"), [("games:Paid", IsolatedRuns), ("Taxi-v4", WorkerPool)])
def test_workers_keep_off_standard_input_and_save_without_a_signal_from_outside(
    env, kind, monkeypatch
):
    receive, training = kind.receive, set()

    def until_both_train(pool):
        index, message = receive(pool)
        if isinstance(message, Progressed):
            training.add(index)
        if len(training) == 2:
            raise KeyboardInterrupt
        return index, message

    monkeypatch.setattr(kind, "receive", until_both_train)
    monkeypatch.setattr(subprocess.Popen, "terminate", subprocess.Popen.kill)
    endless = {"train.total_steps": 10**9, "train.log_every_steps": 10**6}
    endless |= {"train.eval_every_steps": 0, "train.checkpoint_every_seconds": 10**6}
    with pytest.raises(KeyboardInterrupt):
        qsweep.train(tiny(changes={"env.id": env} | endless), workers=2)
    assert len(list(Path("outputs/.qsweep/resume/train").glob("*/checkpoint-*"))) == 2


def earned(out="outputs"):
    qsweep.train(tiny(changes={"env.id": "games:Rare", "train.seeds": [0]}), out)
    return sum(float(row["return"]) for row in rows(f"{out}/train/curves.csv"))


def test_a_look_at_a_path_is_seen_where_python_makes_it_without_stat(monkeypatch):
    Path("games.py").write_text(
        GAMES.replace('os.path.exists("holiday")', 'os.access("holiday", 0)')
    )
    assert earned() == 0
    Path("holiday").touch()
    assert earned() > 0


def test_a_variable_counts_under_the_name_that_the_code_gives_it(monkeypatch):
    monkeypatch.setenv("bonus", "0")
    assert earned() == 0
    monkeypatch.setenv("bonus", "1")
    assert earned() > 0


def test_a_closed_pipe_hangs_up_by_the_error_that_windows_gives():
    done = subprocess.run([sys.executable, "-c", CLOSED_PIPE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "hung up\n")


def test_a_name_that_the_code_page_lacks_is_printed_escaped():
    Path("scores.csv").write_text("agent,seed,score\nQ(λ),0,1\ndqn,0,3\n", "utf-8")
    command = [sys.executable, "-m", "qsweep", "compare", "scores.csv"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"Q(\u03bb)" in printed
