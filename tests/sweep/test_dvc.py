"""A sweep in a DVC project: it reaches a colleague, and DVC's experiments leave it alone."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from qsweep import QsweepError, UserError
from qsweep.pipeline.project.init import init_project
from qsweep.pipeline.project.share import share_sweep
from tests.end_to_end.projects import commit_all, dvc, git, shell
from tests.helpers import CHECKOUT
from tests.sweep.tiny import make_project, table, tiny, unranked

pytestmark = pytest.mark.slow

SWEEP = Path("outputs/sweep")
STAGES = Path("sweeps/dvc.yaml")
UNDER_WAY = ["live.db", "live.db-wal", ".partial-7-folder/sweep/a.csv", "winner/.qsweep/lock"]
IN_WORKSPACE = ["repro", "exp run", "exp run -S agent.gamma=0.5"]
IN_COPIES = ["exp run --temp", "exp run --queue -S agent.gamma=0.5", "exp run --run-all", "exp run"]
QUICK_PIPELINE = """\
stages:
  train:
    cmd: git hash-object params.yaml > trained.txt
    params: [agent.gamma]
    outs: [trained.txt]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A new project with a remote."""
    folder = tmp_path / "mine"
    folder.mkdir()
    monkeypatch.chdir(folder)
    init_project(folder, "maze", {})
    dvc("remote", "add", "--default", "team", str(tmp_path / "remote"))
    commit_all()
    return folder


@pytest.fixture
def quick_project(project):
    """The same, with a main pipeline that trains nothing."""
    Path("dvc.yaml").write_text(QUICK_PIPELINE)
    dvc("repro")
    commit_all()
    return project


def write(names, text):
    for name in names:
        (SWEEP / name).parent.mkdir(parents=True, exist_ok=True)
        (SWEEP / name).write_text(f"{name} of {text}")


def write_sweep(name):
    shutil.rmtree(SWEEP, ignore_errors=True)
    write(["result.json", f"winner/train/seed-{name}/policy.safetensors"], name)
    return contents()


def contents():
    return {path: path.read_bytes() for path in SWEEP.rglob("*") if path.is_file()}


def publish():
    commit_all()
    dvc("push")


def clone(project):
    theirs = project.with_name("theirs")
    git("clone", str(project), str(theirs))
    return chdir(theirs)


@pytest.mark.parametrize(
    ("known", "commands"),
    [
        ("never", IN_WORKSPACE),
        ("untracked", IN_WORKSPACE),
        ("committed", IN_WORKSPACE),
        ("committed", IN_COPIES),
    ],
)
def test_experiments_keep_a_sweep_and_then_a_newer_one(quick_project, known, commands):
    first = write_sweep("1")
    if known != "never":
        share_sweep()
        if known == "committed":
            commit_all()
        dvc("exp", "run", "-S", "agent.gamma=0.25")
        assert contents() == first

    write_sweep("2")
    write(UNDER_WAY, "a killed sweep")
    newer = contents()
    for command in commands:
        dvc(*command.split())
        assert contents() == newer, command


def test_a_colleague_pulls_no_sweep_and_then_each_that_was_shared(quick_project):
    dvc("push")
    with clone(quick_project):
        dvc("pull")
        assert not SWEEP.exists()

    for name in "12":
        finished = write_sweep(name)
        write(UNDER_WAY, "the next sweep")
        share_sweep()
        publish()
        with chdir("../theirs"):
            git("pull")
            dvc("pull")
            assert contents() == finished


@pytest.mark.parametrize("is_pushed", [True, False])
def test_a_pull_does_not_take_a_sweep_that_dvc_has_not_saved(quick_project, is_pushed):
    dvc("push")
    write_sweep("1")
    share_sweep()
    commit_all()
    if is_pushed:
        dvc("push")
    with clone(quick_project):
        own = write_sweep("2")
        pull = subprocess.run([sys.executable, "-m", "dvc", "pull"], capture_output=True, text=True)
        assert contents() == own
        assert "unsaved files" in pull.stderr


def test_an_experiment_runs_in_a_clone_that_has_not_pulled_the_sweep(quick_project):
    finished = write_sweep("1")
    share_sweep()
    publish()
    with clone(quick_project):
        dvc("exp", "run", "-S", "agent.gamma=0.5")
        dvc("pull", str(SWEEP))
        assert contents() == finished


def test_an_older_project_keeps_its_sweep_before_and_after_the_upgrade(quick_project):
    shutil.copyfile(Path(__file__).parent / "fixtures" / "sweeps-v1.yaml", STAGES)
    finished = write_sweep("1")
    dvc("commit", "--force", "sweeps/dvc.yaml:sweep")
    commit_all()
    with pytest.raises(UserError, match="Copy that file"):
        share_sweep()
    dvc("exp", "run", "-S", "agent.gamma=0.5")
    assert contents() == finished

    shutil.copyfile(CHECKOUT / STAGES, STAGES)
    dvc("exp", "run", "-S", "agent.gamma=0.25")
    share_sweep()
    publish()
    with clone(quick_project):
        dvc("pull")
        assert contents() == finished


def test_an_experiment_keeps_the_sweep_that_it_ran_in_a_throwaway_copy(quick_project):
    quick_sweep = "mkdir -p outputs/sweep; cp params.yaml outputs/sweep/result.json"
    STAGES.write_text(STAGES.read_text().replace("python -m qsweep sweep", quick_sweep))
    dvc("exp", "run", "--temp", "--name", "tuned", f"{STAGES}:sweep")
    assert not SWEEP.exists()
    dvc("exp", "apply", "tuned")
    assert contents() == {SWEEP / "result.json": Path("params.yaml").read_bytes()}


def test_sharing_adds_one_file_and_leaves_gits_index_alone(project):
    write_sweep("1")
    share_sweep()
    assert git("status", "--porcelain") == "?? sweeps/sweep.dvc\n"


def test_what_cannot_be_shared_is_explained_and_changes_nothing(project):
    with chdir(project.parent), pytest.raises(UserError, match="not a DVC project"):
        share_sweep()
    write(["trials.csv"], "a killed sweep")
    with pytest.raises(UserError, match="no finished sweep"):
        share_sweep()

    finished = write_sweep("1")
    dvc("stage", "add", "--name", "own", "--outs-persist", str(SWEEP), "true")
    commit_all()
    with pytest.raises(QsweepError, match="outputs/sweep"):
        share_sweep()
    assert git("status", "--porcelain") == ""
    assert contents() == finished


def test_the_repository_has_the_same_stages_as_a_new_project(project):
    assert STAGES.read_text() == (CHECKOUT / STAGES).read_text()


def test_dvc_extends_a_sweep_which_a_colleague_reports_on_and_reproduces(unbroken, project):
    make_project(project, tiny(sweep__trials=14))
    shutil.copytree(unbroken[0], "outputs")
    dvc("repro", "sweeps/dvc.yaml")
    assert unranked(table()[:12]) == unranked(table(unbroken[0]))
    finished = contents()
    publish()

    with clone(project):
        dvc("pull", str(SWEEP))
        assert contents() == finished
        shell(sys.executable, "-m", "qsweep", "report")
        assert contents() == finished
        row = [row for row in table() if row["state"] == "COMPLETE"][-1]
        shell(sys.executable, "-m", "qsweep", "promote", "--trial", row["number"])
        dvc("repro", "evaluate")
        metrics = json.loads(Path("outputs/evaluate/metrics.json").read_text())
        assert metrics["return"]["iqm"] == float(row["value"])
