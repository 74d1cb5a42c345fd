import pytest

from benchmarks.kills import copy_source
from qsweep.pipeline.runs import source_code


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return copy_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(autouse=True)
def steady_fingerprint(source, monkeypatch):
    """Saving a file in the checkout while tests run must not change their results."""
    monkeypatch.setattr(source_code, "SOURCE", source)
