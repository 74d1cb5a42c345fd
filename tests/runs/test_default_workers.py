"""When `train` starts workers unasked."""

import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.toy_text import frozen_lake

import qsweep
from benchmarks.kills import files_in
from qsweep.pipeline.cache.run_cache import identify
from qsweep.pipeline.runs import default_workers as choice
from qsweep.pipeline.runs.ram import WORKER_BYTES, Ram
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.job import Job
from tests.helpers import tiny, write_params

LONG = {
    "train.total_steps": 50_000_000,
    "train.log_every_steps": 10**6,
    "train.eval_every_steps": 0,
    "train.seeds": [*range(5)],
}


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(choice, "cores", lambda: 4)
    monkeypatch.setattr(choice, "machine_ram", lambda: Ram(10**11, 10**11))


@pytest.fixture
def always_pays(monkeypatch):
    monkeypatch.setattr(choice, "UPDATE_SECONDS", 1)


def workers(changes):
    config = tiny(changes=changes)
    return choice.default_workers(make_task(config), len(config.train.seeds))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 1),
        (LONG, 3),
        (LONG | {"train.seeds": [*range(8)]}, 4),
        (LONG | {"train.seeds": [0]}, 1),
        (LONG | {"train.threads": 2}, 2),
    ],
)
def test_long_runs_get_as_many_workers_as_shorten_them(changes, expected):
    assert workers(changes) == expected


def test_they_must_fit_in_memory(monkeypatch):
    monkeypatch.setattr(choice, "machine_ram", lambda: Ram(10**11, int(2.9 * WORKER_BYTES)))
    assert workers(LONG) == 2


def test_code_from_main_gets_workers_but_cuda_and_what_cannot_be_sent_do_not(monkeypatch):
    source = "import gymnasium.envs.classic_control as c\nclass Own(c.CartPoleEnv): pass"
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    monkeypatch.setattr(sys.modules["__main__"], "Own", namespace["Own"], raising=False)
    assert workers(LONG | {"env.id": "__main__:Own"}) == 3
    namespace["Own"].lock = threading.Lock()
    assert workers(LONG | {"env.id": "__main__:Own"}) == 1
    monkeypatch.setattr(choice, "training_device", lambda task: "cuda")
    assert workers(LONG) == 1


def test_workers_give_the_files_of_one_process_but_callbacks_keep_it(always_pays, trained):
    qsweep.train(tiny(), "there")
    assert not trained
    qsweep.train(tiny(), "here", callbacks=[lambda event: None])
    assert trained == [0, 1]
    assert files_in(Path("there/train")) == files_in(Path("here/train"))


def costly_step(self, action):
    return 0, -1.0, True, False, {}


@pytest.mark.slow
def test_a_library_that_the_caller_has_patched_trains_as_patched(always_pays, trained, monkeypatch):
    monkeypatch.setattr(frozen_lake.FrozenLakeEnv, "step", costly_step)
    curves = qsweep.train(tiny(changes={"env.id": "FrozenLake-v1"})).to_pandas()
    assert trained == [0, 1]
    assert set(curves["return"]) == {-1}


def test_changed_kwargs_and_constants_of_a_library_give_other_runs(monkeypatch):
    config = tiny(changes={"env.id": "FrozenLake-v1"})
    keys = [identify(Job(make_task(config), seed=0)).key for _ in range(2)]
    monkeypatch.setitem(gymnasium.spec("FrozenLake-v1").kwargs, "is_slippery", False)
    keys.append(identify(Job(make_task(config), seed=0)).key)
    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["SFFF", "FFFF", "FFFF", "FFFG"])
    keys.append(identify(Job(make_task(config), seed=0)).key)
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_only_training_itself_imports_torch():
    write_params(tiny())
    script = """
import sys, qsweep
from qsweep.pipeline.stages.environment_setup import environment_setup
environment_setup(qsweep.load_config())
qsweep.train(qsweep.load_config(), workers=2)
print(*{"matplotlib"} & set(sys.modules))
qsweep.evaluate(qsweep.load_config())
qsweep.render(qsweep.load_config())
print(*{"torch", "mlflow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
