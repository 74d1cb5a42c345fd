"""One sweep, run in every way, must leave the same bytes."""

import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import qsweep
from qsweep.pipeline.sweep.fixed import STARTUP_TRIALS
from qsweep.pipeline.sweep.inputs import identity
from qsweep.pipeline.user_code.session import Session
from tests.helpers import while_training
from tests.runs.on_ray import on_ray
from tests.sweep.tiny import make_project, outputs, table, tiny, unranked

UNGUARDED_SCRIPT = """
import logging, os, qsweep
os.setsid()  # A trap finds this process as the leader of its session.
logging.basicConfig(level="INFO")
qsweep.sweep(qsweep.load_config(), workers=2)
"""


@pytest.fixture
def traps(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("traps")
    monkeypatch.setenv("PICKS_TRAPS", str(folder))
    return folder


def but_for_traps(out="outputs"):
    """The sweep's files without those that record that the environment has read its traps."""
    records = ("identity.json", "provenance.json", ".qsweep-manifest.json")
    return {name: content for name, content in outputs(out).items() if not name.endswith(records)}


def players(traps):
    return {int(file.name.split("-")[2]): file.read_text() for file in traps.glob("played-by-*")}


def outlives_its_parent(pid):
    """A process closes its files a moment before it is gone."""
    with suppress(psutil.NoSuchProcess):
        for _ in range(200):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return False
            time.sleep(0.05)
        return True
    return False


def run(*arguments):
    """It returns only once every process that shares the command's stderr has ended."""
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=400)


@pytest.mark.slow
def test_the_tiny_sweep_reaches_tpe_and_pruning(unbroken):
    rows = table(unbroken[0])
    assert sum(row["state"] != "FAIL" for row in rows[1:8]) >= STARTUP_TRIALS
    assert "PRUNED" in {row["state"] for row in rows}
    assert len({row["agent.gamma"] for row in rows}) == len(rows) == 12


@pytest.mark.slow
def test_two_workers_a_dead_worker_and_a_killed_sweep_change_nothing(unbroken, tmp_path, traps):
    make_project(tmp_path, tiny())
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    (traps / "self-8").touch()
    (traps / "command-56").touch()
    killed = run("script.py")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert "is taken up again" in killed.stderr
    assert len(players(traps)) >= 2
    assert not any(map(outlives_its_parent, players(traps)))
    assert not Path("outputs/sweep/result.json").exists()

    resumed = run("script.py")
    assert resumed.returncode == 0, resumed.stderr
    assert but_for_traps() == but_for_traps(unbroken[0])


@pytest.mark.slow
def test_ray_with_a_dead_worker_changes_nothing(unbroken, tmp_path, traps):
    make_project(tmp_path, tiny())
    (traps / "self-8").touch()
    on_ray("sweep")
    assert not (traps / "self-8").exists()
    assert but_for_traps() == but_for_traps(unbroken[0])
    shipped_to = set(players(traps).values())
    assert shipped_to and str(tmp_path) not in shipped_to


@pytest.mark.slow
def test_an_interruption_and_an_extension_in_mid_generation_change_nothing(
    unbroken, importable, caplog
):
    gamma = unbroken[1].trials[1]["agent.gamma"]

    def stop(trainer):
        if trainer.task.config.agent.gamma == gamma and trainer.step == 80:
            signal.raise_signal(signal.SIGTERM)

    caplog.set_level("INFO", "qsweep")
    with while_training(stop), pytest.raises(KeyboardInterrupt):
        qsweep.sweep(tiny(sweep__trials=10), workers=1)
    qsweep.sweep(tiny(sweep__trials=10), workers=1)
    assert "from the checkpoint at step" in caplog.text
    assert unranked(table()) == unranked(table(unbroken[0])[:10])

    shutil.rmtree("outputs/sweep")  # as DVC does
    qsweep.sweep(tiny(), workers=1)
    assert outputs() == outputs(unbroken[0])


def test_only_sweeps_with_the_same_trials_share_records(tmp_path, monkeypatch):
    make_project(tmp_path, tiny())
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "picks", raising=False)
    own = identity(tiny(), Session())
    assert own == identity(
        tiny(sweep__trials=40, sweep__test_seeds=[9], train__seeds=[7]), Session()
    )
    for change in (
        {"sweep__space__agent__gamma__low": 0.8},
        {"sweep__direction": "minimize"},
        {"sweep__sampler_seed": 1},
        {"agent__n_step": 2},
        {"evaluate__episodes": 5},
    ):
        assert identity(tiny(**change), Session()) != own
    with Path("picks.py").open("a") as source:
        source.write("EDITED = True\n")
    assert identity(tiny(), Session()) != own
