"""Installing from a repository whose links are plain files, as Git for Windows makes them."""

import os
import re
import shlex
import shutil
import site
import venv
from pathlib import Path

import pytest

from tests.end_to_end.projects import commit_all, copy_checkout, dvc, git, shell
from tests.helpers import CHECKOUT, read_json, tiny, write_params

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name == "nt", reason="uses venv/bin")]
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "false"}
SHORT = {"train.seeds": [0]}


@pytest.fixture
def python(tmp_path, monkeypatch):
    """That of a venv which borrows the dependencies, and has no qsweep. `source` is committed."""
    copy_checkout(tmp_path / "source")
    monkeypatch.chdir("source")
    git("init")
    commit_all()
    monkeypatch.chdir(tmp_path)
    venv.create("venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    no_links = {"COUNT": "1", "KEY_0": "core.symlinks", "VALUE_0": "false"}
    for name, value in (OFFLINE | {f"GIT_CONFIG_{k}": v for k, v in no_links.items()}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return tmp_path / "venv/bin/python"


def origin(python):
    return Path(shell(python, "-c", "import qsweep.models as m; print(m.__file__)").strip())


def test_a_git_url_runs_in_a_project_of_its_own(python, tmp_path, monkeypatch):
    shell(python, "-m", "pip", "install", f"git+{(tmp_path / 'source').as_uri()}")
    shutil.rmtree("source")
    assert origin(python).is_relative_to(tmp_path / "venv")
    shell(python.with_name("qsweep"), "init", "mine", python=python)
    monkeypatch.chdir("mine")
    write_params(tiny(changes=SHORT))
    assert dvc("repro", python=python).count("Running stage") == 4
    assert read_json("outputs/evaluate/metrics.json")["episodes"] == 3


def test_the_readmes_install_without_make_runs_the_clones_own_code(python, tmp_path, monkeypatch):
    git("clone", "source", "clone")
    monkeypatch.chdir("clone")
    assert Path("qsweep/models").is_file()
    install = re.search(r"^pip install .*", (CHECKOUT / "README.md").read_text(), re.MULTILINE)[0]
    shell(python, "-m", *shlex.split(install))
    assert origin(python) == tmp_path / "clone/models/__init__.py"
    write_params(tiny(changes=SHORT))
    assert dvc("repro", "train", python=python).count("Running stage") == 2
