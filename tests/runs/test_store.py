"""No finished run is trained twice, and no stale one is reused."""

import sys
from pathlib import Path

import gymnasium
import pytest

import qsweep
from benchmarks.kills import files_in
from qsweep.pipeline.training.trainer import Trainer
from tests.pipeline.helpers import interrupted, tiny
from tests.training.toys import Counter

READS_A_FILE = """
from pathlib import Path
from tests.training.toys import Counter

class Paid(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(Path("wage.txt").read_text()), *rest
"""


@pytest.fixture
def trained(monkeypatch):
    """The seeds that have been trained, in order."""
    seeds, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self: seeds.append(self.seed) or run(self))
    return seeds


def test_a_sixth_seed_trains_only_that_seed(trained):
    qsweep.train(tiny(changes={"train.seeds": [0, 1, 2, 3, 4]}))
    six = tiny(changes={"train.seeds": [0, 1, 2, 3, 4, 5], "train.checkpoint_every_seconds": 9})
    qsweep.train(six)
    assert trained == [0, 1, 2, 3, 4, 5]
    qsweep.train(six, "at once")
    assert files_in(Path("outputs/train")) == files_in(Path("at once/train"))


def test_other_params_train_and_going_back_to_the_first_does_not(trained):
    for gamma in (0.5, 0.9, 0.5):
        qsweep.train(tiny(changes={"agent.gamma": gamma}))
    assert trained == [0, 1, 0, 1]


def test_an_interruption_keeps_the_seeds_that_had_finished(trained):
    interrupted(tiny(), at_step=100, seed=1)
    qsweep.train(tiny())
    assert trained == [0, 1, 1]


def test_a_damaged_result_is_trained_again(trained):
    expected = qsweep.train(tiny()).curves.read_bytes()
    cut, altered = Path("outputs/.qsweep/results").iterdir()
    cut.write_bytes(cut.read_bytes()[:-9])
    altered.write_text(altered.read_text().replace('"updates":', '"updates":1', 1))
    assert qsweep.train(tiny()).curves.read_bytes() == expected
    assert trained == [0, 1, 0, 1]


def test_an_environment_whose_data_file_changed_is_trained_again(trained, tmp_path, monkeypatch):
    Path("paid.py").write_text(READS_A_FILE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "paid", raising=False)
    for wage in "112":
        Path("wage.txt").write_text(wage)
        qsweep.train(tiny(changes={"env.id": "paid:Paid", "train.seeds": [0]}))
    assert trained == [0, 0]


def test_an_environment_that_a_notebook_defines_anew_is_trained_again(trained, monkeypatch):
    for runs_the_cell in (True, False, True):
        if runs_the_cell:
            kind = type("Cell", (Counter,), {"__module__": "builtins"})
            spec = gymnasium.envs.registration.EnvSpec("Cell-v0", kind)
            monkeypatch.setitem(gymnasium.registry, "Cell-v0", spec)
        qsweep.train(tiny(changes={"env.id": "Cell-v0", "train.seeds": [0]}))
    assert trained == [0, 0]
