import pytest

from qsweep.pipeline.runs import training_job


@pytest.fixture
def trained(monkeypatch):
    """The seeds that this process has trained or had trained, in order, but for its workers'."""
    seeds = []
    first_attempt = training_job._first_attempt

    def noting(job, *others):
        seeds.append(job.seed)
        return first_attempt(job, *others)

    monkeypatch.setattr(training_job, "_first_attempt", noting)
    return seeds
