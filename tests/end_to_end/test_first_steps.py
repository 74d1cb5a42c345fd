"""Every command in the README and the tutorial, in order, with params that make it short."""

import os
import re
import shlex
import shutil
import site
import sys
from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.write import inline
from tests.end_to_end.projects import GIT_IDENTITY, copy_checkout, git, mlflow_links, shell
from tests.helpers import CHECKOUT, TINY, command, read_json, write_params

SHORT = TINY | {
    "train.seeds": [0],
    "sweep.trials": 2,
    "sweep.seeds": [100],
    "sweep.test_seeds": [200],
    # With a constraint, even a start that wins is trained on the test seed that the pages export.
    "sweep.constraints": {"length": {"min": 0}},
}
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "false"}


def shorten_params():
    write_params(with_values(qsweep.load_config(), SHORT))


def borrow_dependencies(venv):
    """Installing them would take minutes. The venv's own setuptools is too old to build with."""
    (packages,) = Path(venv).glob("lib/python*/site-packages")
    for folder in packages.glob("setuptools*"):
        shutil.rmtree(folder)
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))


class Reader:
    """Types a page's commands, and keeps what each printed."""

    def __init__(self, page, monkeypatch):
        self.python, self.printed = Path(sys.executable), {}
        for name, value in (OFFLINE | GIT_IDENTITY).items():
            monkeypatch.setenv(name, value)
        blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
        home = Path.cwd().parent
        for line in "".join(blocks).splitlines():
            words = shlex.split(line, comments=True)
            typed = [word.replace("~", str(home)) for word in words]
            self.printed[" ".join(words)] = self._run(*typed)

    def _run(self, *words):
        match words:
            case ("cd", folder):
                os.chdir(folder)
                return shorten_params()
            case (".", activate):
                assert Path(activate).is_file()
                self.python = Path(activate).absolute().with_name("python")
                return None
            case ("python3", "-m", "venv", folder):
                shell(*words)
                return borrow_dependencies(folder)
            case ("make", "test"):
                return shell("make", "--dry-run", "test")  # The real one is what runs this test.
            case ("qsweep", "ui"):
                with mlflow_links(Path()) as links:
                    return next(iter(links.values()))
            case ("qsweep", "run", *_):
                settings = [f"--set-param={key}={inline(value)}" for key, value in SHORT.items()]
                return command(*words[1:], *settings, "--workers=1")
            case ("qsweep", "sweep", *_):
                return command(*words[1:], "--workers=1")
            case ("qsweep", "promote" | "compare" | "presets", *_):
                return command(*words[1:])  # A new process would spend seconds on imports.
        return shell(*words, python=self.python)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    copy_checkout(tmp_path / "clone", "Makefile", "params.yaml", "benchmarks")
    monkeypatch.chdir(tmp_path / "clone")
    git("init")


@pytest.mark.slow
def test_the_tutorial(clone, tmp_path, monkeypatch):
    printed = Reader("docs/tutorial.md", monkeypatch).printed
    assert list(tmp_path.glob("qsweep-venv/lib/*/site-packages/qsweep/pipeline/config/presets"))
    assert "return.iqm" in printed["dvc metrics show --md"]
    winner = qsweep.load_config("outputs/sweep/best.yaml").agent
    assert qsweep.load_config().agent.gamma == winner.gamma
    assert "winner" in printed["qsweep compare outputs outputs/sweep/winner"]
    assert Path("policy.onnx").is_file()
    assert printed["qsweep ui"].startswith("http://127.0.0.1:")
    assert list(tmp_path.glob("maze/rollouts/*.mp4"))


@pytest.mark.slow
def test_the_readme(clone, monkeypatch):
    Path(".venv").mkdir()
    for name in ("bin", "lib", "pyvenv.cfg"):
        Path(".venv", name).symlink_to(Path(sys.prefix, name))
    for name in ("installed", "installed-for-tests"):
        Path(".venv", name).touch()
    shorten_params()
    printed = Reader("README.md", monkeypatch).printed
    assert printed["make repro"].count("Running stage") == 4
    assert all(check in printed["make test"] for check in ("ruff", "mypy", "pytest"))
    assert read_json("outputs/train/params.json")["env"]["id"] == "benchmarks.tasks.hard:Dosing"
    for result in ("outputs/sweep/report.html", "outputs/evaluate/metrics.json", "policy.onnx"):
        assert Path(result).is_file()
