"""A built wheel in a project of the user's own, which a colleague then clones."""

import shutil
import site
import sys
import venv
from pathlib import Path

import pytest
from mlflow import MlflowClient

from benchmarks.kills import files_in
from qsweep import UserError
from qsweep.pipeline.project.init import init_project
from tests.end_to_end.projects import (
    commit_all,
    copy_checkout,
    dvc,
    edited,
    git,
    mlflow_links,
    shell,
    stale_stages,
)
from tests.helpers import read_json, tiny, write_params
from tests.tracking.stores import add_empty_store, runs_by_name

OWN_FILES = {
    "envs.py": """\
import gymnasium
from gymnasium.envs.classic_control import MountainCarEnv

class Hill(MountainCarEnv):
    pass

gymnasium.register("Hill-v0", entry_point=Hill, max_episode_steps=9)
""",
    "models/__init__.py": "",
    "models/torso.py": """\
import torch

class Torso(torch.nn.Sequential):
    def __init__(self, shape):
        super().__init__(torch.nn.Linear(shape[0], 6), torch.nn.Tanh())
""",
    "ideas.py": "from qsweep.objectives import td as objective\n",
    "analysis.py": "",
}
OWN = {"env.id": "envs:Hill-v0", "model.torso": "models.torso:Torso", "train.seeds": [0]}
OWN["agent.objective"] = "ideas:objective"


@pytest.fixture
def installed(tmp_path):
    """The wheel's package folder, and the Python of a venv that borrows only the dependencies."""
    copy_checkout(tmp_path / "source")
    shell(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "source")
    shutil.rmtree("source")
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    shell(*pip, "install", "--no-deps", "--no-index", *Path("dist").glob("*.whl"))
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    imported = shell(python, "-c", "import qsweep.pipeline as p; print(p.__file__)")
    assert Path(imported.strip()).is_relative_to(packages)
    return packages / "qsweep", python


@pytest.mark.slow
def test_own_code_plugs_in_and_a_second_clone_evaluates_without_training(
    installed, tmp_path, monkeypatch
):
    package, python = installed
    for name, text in OWN_FILES.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text(text)
    shell("qsweep", "init", "mine", "--preset", "maze", python=python)
    monkeypatch.chdir("mine")
    assert "Start a qsweep project" in git("log")
    write_params(tiny(changes=OWN))
    assert dvc("repro", python=python).count("Running stage") == 4
    dvc("remote", "add", "--default", "team", tmp_path / "remote")
    dvc("push")
    commit_all()

    def would_retrain():
        shell("qsweep", "environment-setup", python=python)
        return "train" in stale_stages(python)

    with edited("models/torso.py"):
        assert would_retrain()
    with edited(package / "pipeline/analysis/statistics.py"):
        assert not would_retrain() and "evaluate" in stale_stages(python)
    with edited(package / "version.py", package / "pipeline/runs/progress.py"):
        assert not would_retrain()

    git("clone", ".", tmp_path / "theirs")
    trained = files_in(Path("outputs/train"))
    monkeypatch.chdir(tmp_path / "theirs")
    dvc("pull")
    Path("analysis.py").write_text("print('nothing that training reads')\n")
    write_params(tiny(changes=OWN | {"evaluate.episodes": 5, "tracking.enabled": True}))
    add_empty_store(tmp_path / "server")
    with mlflow_links(tmp_path / "server") as links:
        address = links["Default"].partition("/#")[0]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        ran = [line for line in dvc("repro", python=python).splitlines() if "Running stage" in line]
        assert ran == ["Running stage 'environment-setup':", "Running stage 'evaluate':"]
        shell("qsweep", "sync", python=python)  # On a busy machine, the stage may not have waited.
        runs = runs_by_name(MlflowClient(address), "envs:Hill-v0").values()
    assert [run.data.metrics["final_return"] for run in runs] == [-9, -9]
    assert read_json("outputs/evaluate/metrics.json")["episodes"] == 5
    assert files_in(Path("outputs/train")) == trained
    assert not Path("mlflow.db").exists()


def test_init_never_overwrites_a_project():
    Path("params.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"already has params\.yaml"):
        init_project(Path(), "cartpole", {})
    assert files_in(Path()) == {"params.yaml": b"mine"}
