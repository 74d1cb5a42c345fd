import sys
from pathlib import Path
from types import ModuleType

import gymnasium
import pytest


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, caplog):
    """An empty project, whose modules and registered ids are forgotten afterwards."""
    folder = tmp_path / "repository" / "project"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    caplog.set_level("INFO", "qsweep")
    modules, env_ids = set(sys.modules), set(gymnasium.registry)
    yield folder
    for name in set(sys.modules) - modules:
        if Path(getattr(sys.modules[name], "__file__", None) or "/").is_relative_to(tmp_path):
            del sys.modules[name]
    for env_id in set(gymnasium.registry) - env_ids:
        if not env_id.startswith(("qsweep/", "ALE/")) and "ale_py" not in str(
            gymnasium.spec(env_id)
        ):
            del gymnasium.registry[env_id]


@pytest.fixture
def notebook(monkeypatch):
    """A `__main__` with no file. Its `cell(source)` runs code in it."""
    main = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    main.cell = lambda source: exec(source, vars(main))
    return main
