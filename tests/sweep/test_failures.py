"""Mistakes stop a sweep early, passing faults are not kept, and no result is lost."""

from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.runs import ram
from qsweep.pipeline.runs.ram import Ram
from tests.sweep.tiny import Scored, outputs, searched, table, tiny

pytestmark = pytest.mark.usefixtures("importable")
SMALL = {"sweep__trials": 3, "sweep__seeds": [1], "sweep__test_seeds": [2]}


@pytest.mark.parametrize(
    ("key", "entry"),
    [
        ("env.kwargs.ronds", {"choices": [1, 2]}),
        ("env.kwargs.ronds", {"low": 0.5, "high": 2.5}),
        ("env.teams.nobody", {"choices": ["random"]}),
        ("train.warm_start", {"choices": ["missing", "absent"]}),
    ],
)
def test_a_mistake_in_the_space_is_refused_before_any_training(key, entry):
    with pytest.raises(qsweep.UserError, match=f"no point.*{key}"):
        qsweep.sweep(tiny(sweep__space={key: entry}), workers=1)
    assert not Path("outputs/.qsweep/results").exists()


@pytest.mark.parametrize("sampler", ["tpe", "random"])
@pytest.mark.parametrize("trials", [9, 30])
def test_no_point_is_trained_twice(sampler, trials):
    space = {"agent.gamma": {"choices": [0.9, 0.95, 0.98]}, "agent.n_step": {"low": 1, "high": 4}}
    config = tiny(sweep__space=space, sweep__sampler=sampler, sweep__trials=trials)
    found = searched(config, Scored(config, lambda point, seed: point["agent.gamma"]))
    points = [str(trial.point) for trial in found.trials]
    assert len(set(points)) == len(points) == min(trials, 12)
    assert (found.ending == "used up") == (trials > 12)


def test_a_trial_that_did_not_fit_in_memory_is_tried_again(monkeypatch):
    space = {"model.hidden": {"choices": [[4], [500, 500]]}}
    config = tiny(**SMALL, sweep__space=space, sweep__sampler="grid")
    with monkeypatch.context() as patch:
        patch.setattr(ram, "machine_ram", lambda: Ram(10**6, 10**6))
        qsweep.sweep(config, workers=1)
    assert [row["state"] for row in table()] == ["COMPLETE", "COMPLETE", "FAIL"]
    qsweep.sweep(config, workers=1)
    qsweep.sweep(config, "roomy", workers=1)
    assert outputs() == outputs("roomy")


@pytest.mark.parametrize("step", ["Retest.finish", "write_report"])
def test_a_finished_sweep_stays_until_the_next_is_complete(step, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    qsweep.sweep(tiny(**SMALL), workers=1)
    Path("outputs/sweep/notes.txt").write_text("mine")
    before, other = outputs(), tiny(**SMALL, agent__gamma=0.5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(f"qsweep.pipeline.sweep.run_sweep.{step}", interrupt)
        qsweep.sweep(other, workers=1)
    assert outputs().keys() - before.keys() == {"live.db"} and before.items() <= outputs().items()
    qsweep.sweep(other, workers=1)
    assert outputs().keys() == before.keys() and outputs() != before
