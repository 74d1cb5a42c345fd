import gc
import os
import sys
from pathlib import Path

import pytest

os.environ.update(
    DVC_NO_ANALYTICS="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    RAY_USAGE_STATS_ENABLED="0",
    SDL_VIDEODRIVER="dummy",
    SDL_AUDIODRIVER="dummy",
)
for outside in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "DVC_ROOT"):
    os.environ.pop(outside, None)

# Torch, numba and MLflow keep millions of objects alive, and so collecting is slow.
gc.set_threshold(50_000)

ON_WINDOWS = ("analysis", "config", "platforms", "portable/test_same_bits.py")
"""Many of the other tests fork, or send signals that Windows does not have."""


def pytest_ignore_collect(collection_path):
    if sys.platform == "win32" and collection_path.match("test_*.py"):
        name = collection_path.relative_to(Path(__file__).parent).as_posix()
        return None if name.startswith(ON_WINDOWS) else True
    return None


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """Commands write into the current folder, which must never be the checkout."""
    monkeypatch.chdir(tmp_path)


def pytest_collection_modifyitems(items):
    """A slow test that started last would leave the other worker idle."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture
def unisolated(monkeypatch):
    """Run a user's code in this process, for a test that watches qsweep's insides as it runs."""
    from qsweep.pipeline.user_code import isolation

    def run_here(process):
        return isolation._in_this_process(process._call)

    monkeypatch.setattr(isolation._NewProcess, "run", run_here)


@pytest.fixture
def trained(monkeypatch):
    """The seeds that this process has trained or had trained, in order, but for its workers'."""
    from qsweep.pipeline.resume import run_job

    seeds = []
    first_attempt = run_job._first_attempt

    def noting(job, *others):
        seeds.append(job.seed)
        return first_attempt(job, *others)

    monkeypatch.setattr(run_job, "_first_attempt", noting)
    return seeds
