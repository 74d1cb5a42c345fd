"""`train` on local workers."""

from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from tests.helpers import tiny
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name

THREE_SEEDS = {"train.seeds": [0, 1, 2]}


@pytest.fixture
def expected():
    qsweep.train(tiny(changes=THREE_SEEDS), "here")
    return files_in(Path("here/train"))


def test_local_workers_give_the_same_files_and_the_same_mlflow_runs(expected):
    add_empty_store(Path())
    tracked = {"tracking.enabled": True, "tracking.run_name": "run"}
    qsweep.train(tiny(changes=THREE_SEEDS | tracked), workers=2)
    assert files_in(Path("outputs/train")) == expected
    client = client_of(Path())
    runs = runs_by_name(client, "CartPole-v1")
    assert len(runs) == 4
    for run in runs.values():
        assert [step for step, _ in history(client, run, "eval_return")] == [80, 160, 200]
    assert len(client.list_artifacts(runs["seed 2: run"].info.run_id, "checkpoints")) == 3


def test_a_workers_failure_is_the_commands():
    troubled = {"env.id": "tests.troubles:Troubled", "env.kwargs.trouble": "raises"}
    troubled["env.kwargs.from_seed"] = 2**20
    with pytest.raises(qsweep.QsweepError, match="the simulator broke"):
        qsweep.train(tiny(changes=troubled), workers=2)


@pytest.mark.parametrize("options", [{"workers": 0}, {"executor": "slurm"}])
def test_wrong_options_are_refused(options):
    with pytest.raises(qsweep.UserError, match=next(iter(options))):
        qsweep.train(tiny(), **options)
