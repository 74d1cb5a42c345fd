import json
import re
import shutil
import sqlite3
from functools import partial
from pathlib import Path

import matplotlib
import optuna
import pytest

import qsweep
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.space import Range
from qsweep.pipeline.config.write import label
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep.points import Points
from qsweep.pipeline.sweep.promote import promote
from qsweep.pipeline.sweep.results import kept
from qsweep.pipeline.sweep.results.advice import _is_at_edge
from qsweep.pipeline.sweep.results.study import study_file
from qsweep.pipeline.sweep.trials import SeedResult, Trial, read_records
from tests.sweep.tiny import outputs, table, tiny
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name


def test_the_headline_is_what_evaluate_reports_on_the_test_seeds(unbroken, importable):
    out, result = unbroken
    best = qsweep.load_config(out / "sweep" / "best.yaml")
    assert best == result.config
    config = with_values(best, {"train.seeds": best.sweep.test_seeds})
    qsweep.train(config)
    assert qsweep.evaluate(config).iqm["return"] == result.score
    assert json.loads(outputs(out)["result.json"])["verdict"] == result.verdict.word == "better"


def test_optuna_opens_the_study(unbroken):
    out, result = unbroken
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{out}/sweep/study.db")
    assert study.best_trial.number == result.winner
    for trial, row in zip(study.trials, result.trials, strict=True):
        own = {"number": trial.number, "state": trial.state.name, "value": trial.value}
        own |= {"note": row["note"]} if "note" in row else {}
        own |= {"seeds": 2, "feasible": trial.value is not None, **trial.user_attrs["metrics"]}
        own |= {name: trial.user_attrs[name] for name in ("rank", "cost")}
        assert own | trial.params == row | {key: label(row[key]) for key in trial.params}


def test_the_report_stands_alone(unbroken):
    page = unbroken[1].report.read_text()
    assert "Verdict: better" in page
    assert page.count("<img") == 2 + 1 + 8 + 1 and "that each key explains" in page
    assert "Promote trial" in page
    assert "<code>qsweep promote</code>" in page and "0.0001 to 0.2, on a log scale" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert not any(str(unbroken[0]).encode() in data for data in outputs(unbroken[0]).values())


def test_a_finished_sweep_makes_neither_its_study_nor_its_charts_again(
    unbroken, importable, monkeypatch
):
    shutil.copytree(unbroken[0], "outputs")
    Path("outputs/sweep/study.db").write_text("A dashboard has written to it.")
    monkeypatch.delattr(kept, "study_file")
    monkeypatch.delattr(kept, "draw_search")
    qsweep.sweep(tiny(), workers=1)
    assert outputs() == outputs(unbroken[0])


def test_a_kept_study_and_charts_are_only_those_of_the_same_trials(monkeypatch):
    made = []
    monkeypatch.setattr(kept, "study_file", lambda *_: made.append("study") or b"study")
    monkeypatch.setattr(kept, "draw_search", lambda *_: made.append("charts") or [[], [], None])
    folder = Outputs("outputs")

    def made_for(score=1.0, sweep_id="a", **changes):
        made.clear()
        trials = [Trial(0, {}, [SeedResult(7, "finished", score, [])])]
        kept.study_and_charts(folder, tiny(**changes), sweep_id, trials)
        return made

    for change in ({"score": 1.0000000001}, {"sweep_id": "b"}, {"sweep__metric": "length"}):
        assert made_for() == ["study", "charts"]
        assert made_for() == []
        assert made_for(**change) == ["study", "charts"]
    made_for()
    folder.kept_study.write_bytes(folder.kept_study.read_bytes()[:-1])
    with matplotlib.rc_context({"font.size": 5}):
        assert made_for() == ["study", "charts"]


def test_mlflow_has_a_child_for_each_trial(unbroken, importable, tmp_path):
    add_empty_store(tmp_path)
    shutil.copytree(unbroken[0], "outputs")
    result = qsweep.sweep(tiny(tracking__enabled=True, tracking__run_name="mine"), workers=1)
    client = client_of(tmp_path)
    runs = runs_by_name(client, "picks:Picks")
    parent = runs.pop("mine")
    assert parent.data.metrics["test_winner"] == result.score.value
    assert parent.data.tags["verdict"] == "better"
    assert "report.html" in {file.path for file in client.list_artifacts(parent.info.run_id)}
    of_seeds = [runs.pop(name) for name in sorted(runs) if name.startswith("seed ")]
    model_id = client.get_run(of_seeds[0].info.run_id).outputs.model_outputs[-1].model_id
    assert len(of_seeds) == 6 and client.get_logged_model(model_id).name.endswith("seed-1")
    tests = [runs.pop(name) for name in sorted(runs) if "on test seeds" in name]
    assert [run.data.metrics["final_return"] for run in tests] == [
        result.start_score.value,
        result.score.value,
    ]
    assert {run.data.params["train.seeds"] for run in (parent, *tests)} == {"[1, 2, 3, 4, 5, 6]"}
    assert [len(history(client, run, "Returns/Test seeds")) for run in tests] == [8, 8]
    winner = result.trials[result.winner]
    assert parent.data.params["agent.gamma"] == str(winner["agent.gamma"])
    assert parent.data.metrics["value"] == winner["value"]
    assert len(runs) == 12
    by_number = {int(run.data.tags["trial"]): run for run in runs.values()}
    for row in result.trials:
        run = by_number[row["number"]]
        assert ("pruned" in run.info.run_name) == (row["state"] == "PRUNED")
        assert ("winner" in run.info.run_name) == (row["number"] == result.winner)
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.data.params["agent.gamma"] == str(row["agent.gamma"])
        assert run.data.metrics.get("value") == row["value"]
        assert run.info.status == ("KILLED" if row["state"] == "PRUNED" else "FINISHED")
        assert run.data.tags["is_winner"] == str(row["number"] == result.winner)
    assert len(history(client, by_number[0], "Seeds/return on seed 8")) == 8

    promote(Path("outputs"), Path("params.yaml"))
    qsweep.train(qsweep.load_config(overrides={"train.seeds": [0], "tracking.run_name": None}))
    promoted = client.search_runs([parent.info.experiment_id], "tags.promoted_from != ''")
    assert [f"trial {result.winner} of sweep" in run.info.run_name for run in promoted] == [True]


def test_refused_and_diverged_trials_are_recorded_and_the_sweep_goes_on(importable):
    space = {
        "agent.learning_rate": {"choices": [0.01, 1e30]},
        "env.kwargs.rounds": {"choices": [0, 5, "<b>"]},
        "model.hidden": {"choices": [[4, 4]]},
    }
    config = tiny(agent__optimizer="sgd", sweep__sampler="grid", sweep__space=space)
    result = qsweep.sweep(config, workers=1)
    rows = table()
    assert [row["number"] for row in rows if row["state"] == "COMPLETE"] == ["0", "2"]
    assert [row["state"] for row in rows].count("FAIL") == 5
    assert [row["model.hidden"] for row in rows[:2]] == ["[8]", "[4, 4]"]
    page = result.report.read_text()
    assert "2 of 2 seeds diverged" in page and "there must be a round" in page
    assert "env.kwargs.rounds &lt;b&gt;" in page


def test_a_sweep_in_which_everything_diverges_fails(importable):
    space = {"agent.gamma": {"low": 0.5, "high": 0.9}}
    config = tiny(
        agent__optimizer="sgd", agent__learning_rate=1e30, sweep__trials=2, sweep__space=space
    )
    with pytest.raises(qsweep.QsweepError, match="All 2 trials diverged") as caught:
        qsweep.sweep(config, workers=1)
    assert caught.value.exit_code == 1
    assert [row["state"] for row in table()] == ["FAIL", "FAIL"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sweep__test_seeds": [8, 3]}, r"share \[8\]"),
        ({"sweep__metric": "retrun"}, "no metric 'retrun'. It has: return"),
        ({"sweep__sampler": "grid"}, "needs choices or a step"),
        ({"sweep__space": {}}, "no key to search"),
        ({"sweep__space": {"agent.target_tau": {"choices": [0.1]}}}, "target_tau has no effect"),
        ({"sweep__space__model__value_max": {"low": 1, "high": 9}}, "value_max has no effect"),
        (
            {"agent__learner": "online", "sweep__space__agent__batch_size": {"low": 1, "high": 9}},
            "batch_size has no effect here. It is read only when `agent.learner` is `replay`",
        ),
        ({"sweep__space__env__atari__noop_max": {"low": 1, "high": 9}}, "only with an ALE game"),
        ({"sweep__sampler": "optuna.samplers:Missing"}, "Missing could not be built"),
        ({"sweep__sampler": "pathlib:Path"}, "is no optuna"),
        ({"sweep__space__agent__epsilon__steps": {"low": 1, "high": 9}}, "only one of them"),
    ],
)
def test_what_matters_only_to_a_sweep_loads_and_is_refused_before_training(
    change, message, importable, tmp_path
):
    config = tiny(**change)
    with pytest.raises(qsweep.UserError, match=message):
        qsweep.sweep(config, workers=1)
    assert not list(tmp_path.rglob("trials.*"))


@pytest.mark.parametrize(
    ("key", "value", "is_named"),
    [("agent.gamma", 0.99, True), ("agent.gamma", 0.6, False), ("agent.epsilon.start", 1, False)],
)
def test_a_winner_is_at_an_edge_only_if_the_range_could_be_wider(key, value, is_named):
    dimension = Range(0.5, 0.99 if key == "agent.gamma" else 1.0, log=False, step=None)
    assert _is_at_edge(key, dimension, value) == is_named


def test_the_study_is_written_by_a_python_whose_sqlite_cannot_serialize(unbroken, monkeypatch):
    class Older(sqlite3.Connection):
        serialize = None

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Older))
    config, trials = tiny(), read_records(Outputs(unbroken[0])).trials
    content = study_file(Points(config).space, config.sweep, trials)
    assert content == (unbroken[0] / "sweep/study.db").read_bytes()
