"""A sweep in MLflow as it is stopped, resumed and extended."""

from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.sweep.results.mlflow_layout import SweepLayout
from tests.helpers import tiny
from tests.sweep.tiny import table
from tests.tracking.stores import add_empty_store, client_of, saved_view

SPACE = {"agent.learning_rate": {"low": 1e-4, "high": 0.1, "log": True}}
SWEEP = {"sampler": "random", "seeds": [100], "test_seeds": [200, 201], "space": SPACE}


@pytest.fixture
def view():
    add_empty_store(Path())
    return lambda name: saved_view(client_of(Path()), "CartPole-v1", name)[0]


def lean(observation):
    return int(observation[2] > 0)


def sweep(trials, name="mine", rules=None, **changes):
    tracked = {"tracking.enabled": True, "tracking.run_name": name}
    search = {"sweep": SWEEP | {"trials": trials} | changes, "evaluate.max_episode_steps": 100}
    poor = {"agent.learning_rate": 1e-7, "train.total_steps": 400}
    baselines = {"evaluate.baselines": rules or {}}
    return qsweep.sweep(tiny(changes=tracked | search | poor | baselines), workers=1)


def seconds(run):
    return (run.info.end_time - run.info.start_time) / 1000


def test_a_stopped_sweep_keeps_its_scores_and_its_pause_is_no_part_of_its_duration(view):
    ended = SweepLayout.ended

    def stop_after_three(layout, trial, seeds):
        ended(layout, trial, seeds)
        if trial.number == 2:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SweepLayout, "ended", stop_after_three)
        sweep(4)
    (stopped,) = view("Runs and sweeps, best first")
    so_far = {int(run.data.tags["trial"]): run.data.metrics for run in view("Trials of mine")}

    result = sweep(4)
    values = [row["value"] for row in result.trials[:3]]
    assert {number: own["value"] for number, own in so_far.items()} == dict(enumerate(values))
    assert stopped.info.status == "KILLED"
    assert stopped.data.metrics == {"progress": 0.75, "trials": 3, "best_so_far": max(values)}
    leader = int(stopped.data.tags["leader"])
    assert values[leader] == max(values)
    assert f"75% done, 3 trials: trial {leader} leads" in stopped.data.tags["mlflow.note.content"]
    (row,) = view("Runs and sweeps, best first")
    assert (row.info.run_id, row.data.metrics["progress"]) == (stopped.info.run_id, 1)
    assert seconds(row) == pytest.approx(sum(map(seconds, view("Trials of mine"))), abs=0.01)


def test_a_sweep_has_one_row_however_its_length_or_its_test_changes(view):
    winners = set()
    for trials, test_seeds in ((1, [200]), (6, [200]), (6, [200, 201]), (1, [200])):
        result = sweep(trials, test_seeds=test_seeds, direction="minimize")
        winners.add(result.winner)
        (row,) = view("Runs and sweeps, best first")
        assert row.data.metrics["final_return"] == result.score.value
        assert row.data.params["agent.learning_rate"] == str(result.config.agent.learning_rate)
        assert "has replaced" not in row.data.tags["mlflow.note.content"]
        runs = view("Trials of mine")
        ranked = sorted(table(), key=lambda trial: int(trial["rank"]))
        assert [run.data.tags["trial"] for run in runs] == [trial["number"] for trial in ranked]
        assert [run.data.metrics["trials_beaten"] for run in runs] == list(range(trials))[::-1]
        assert [run.data.tags["is_winner"] for run in runs] == ["True"] + ["False"] * (trials - 1)
    assert len(winners) > 1

    sweep(2, name="other", sampler_seed=1)
    rows = view("Runs and sweeps, best first")
    assert len({row.data.tags["mlflow.runColor"] for row in rows}) == 2


def test_a_rule_that_brings_a_test_leaves_no_seeds_or_scores_of_another_call_in_the_row(view):
    for rules, seeds in (
        ({}, "[100]"),
        ({"lean": f"{__name__}:lean"}, "[200, 201]"),
        ({}, "[100]"),
    ):
        result = sweep(1, rules=rules)
        (row,) = view("Runs and sweeps, best first")
        assert row.data.params["train.seeds"] == seeds
        assert ("baseline_lean" in row.data.metrics) == bool(rules)
        assert row.data.tags["summary"].startswith(f"Keep your params: {result.score}")


def test_a_sweep_of_several_tasks_shows_its_normalised_score(view):
    result = sweep(2, tasks={"pole": {}, "lake": {"env.id": "FrozenLake-v1"}})
    (row,) = view("Runs and sweeps, best first")
    assert row.data.metrics["final_normalised_return"] == result.score.value
    assert str(result.score) in row.data.tags["summary"]
    values = [run.data.metrics["value"] for run in view("Trials of mine")]
    assert values == sorted((trial["value"] for trial in result.trials), reverse=True)
