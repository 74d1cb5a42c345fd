import sys
from pathlib import Path

import pytest

import qsweep
from tests.sweep.tiny import tiny

HERE = Path(__file__).parent


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.delitem(sys.modules, "picks", raising=False)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The output folder and the result of the tiny sweep on one worker."""
    out = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(HERE)
        return out, qsweep.sweep(tiny(), out, workers=1)
