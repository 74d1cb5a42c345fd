import pytest

from qsweep.pipeline.training.trainer import Trainer


@pytest.fixture
def trained(monkeypatch):
    """The seeds that have been trained, in order."""
    seeds, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self: seeds.append(self.seed) or run(self))
    return seeds
