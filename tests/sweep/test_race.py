"""The race's choices on known objectives, and its promises on real trainings."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import optuna
import pytest

import qsweep
from benchmarks import tuners
from benchmarks.race_kills import sweep_through
from qsweep.pipeline.config.load import preset_summaries
from qsweep.pipeline.sweep.pending_trial import area_under
from qsweep.pipeline.sweep.strategy import why_no_race
from tests.helpers import command
from tests.runs.on_ray import on_ray
from tests.sweep.tiny import Scored, make_project, outputs, searched, table, tiny

pytestmark = pytest.mark.usefixtures("importable")
SPACE = {"agent.learning_rate": {"low": 1e-4, "high": 0.2, "log": True}}
RACE = {"sweep__strategy": "race", "sweep__budget": 24, "sweep__space": SPACE}


def races(config):
    return not why_no_race(config)


def noisy_hill(point, seed):
    """Highest at a learning rate of 0.01. The noise is a third of the hill's height."""
    rate = point["agent.learning_rate"]
    noise = np.random.default_rng([seed, int(rate * 1e9)]).normal()
    return 3 * math.exp(-(math.log10(rate / 0.01) ** 2)) + noise


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_race_finds_a_noisy_hill_within_its_budget(direction, sign):
    changes = {"sweep__budget": 60, "sweep__direction": direction, "sweep__seeds": [1, 2, 3]}
    config = tiny(**RACE | changes)
    trainings = Scored(config, lambda point, seed: sign * noisy_hill(point, seed))
    found = searched(config, trainings)
    assert 0.004 < found.winner.point["agent.learning_rate"] < 0.025
    assert len(trainings.started) == len(set(trainings.started)) <= 60
    assert {seed for _, seed in trainings.started} <= {1, 2, 3}
    assert found.trials[0].point == {"agent.learning_rate": 1e-5}
    near = [one for one in found.trials if 0.002 < one.point["agent.learning_rate"] < 0.05]
    assert sum(len(trial.seeds) for trial in near) > len(trainings.started) / 2


def test_a_larger_budget_only_adds_trainings_and_good_points_earn_the_seeds():
    space = {"agent.learning_rate": {"choices": [10.0**-power for power in range(1, 17)]}}
    started = []
    for budget in (24, 30):
        config = tiny(
            **RACE | {"sweep__budget": budget, "sweep__space": space}, sweep__seeds=[*range(5)]
        )
        trainings = Scored(config, noisy_hill)
        searched(config, trainings)
        started.append(trainings.started)
    assert started[0] == started[1][:24]
    seeds = Counter(point for point, _ in started[1])
    assert seeds[str({"agent.learning_rate": 0.01})] >= 4 > np.median(list(seeds.values()))


def test_a_refused_point_costs_no_training_and_its_reason_is_told_once():
    config = tiny(**RACE)
    trainings = Scored(config, noisy_hill)
    trainings.refusal = lambda point: "too high" * (point["agent.learning_rate"] > 0.02)
    trials = searched(config, trainings).trials
    assert [trial.note for trial in trials if trial.state == "FAIL"] == ["too high"]
    assert len(trainings.started) == 24
    assert [trial.number for trial in trials] == list(range(len(trials)))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, True),
        ({"sweep.trials": 8}, True),
        ({"sweep.trials": 7}, False),
        ({"sweep.trials": 7, "sweep.budget": 24}, True),
        ({"sweep.trials": 7, "sweep.max_cost": 5}, True),
        ({"sweep.trials": 5000}, False),
        ({"sweep.sampler": "grid"}, False),
        ({"sweep.space": {"agent.n_step": {"low": 1, "high": 9}}}, False),
        ({"sweep.strategy": "fixed"}, False),
        ({"sweep.sampler": "tpe"}, False),
        ({"sweep.prune": True}, False),
        ({"sweep.prune": False}, True),
    ],
)
def test_which_sweeps_race(changes, expected):
    assert races(qsweep.load_config(preset="cartpole", overrides=changes)) == expected


def test_presets_and_the_default_race_and_a_small_budget_is_refused():
    assert all(races(qsweep.load_config(preset=name)) for name in preset_summaries())
    assert races(qsweep.Config())
    with pytest.raises(qsweep.UserError, match=r"sweep\.budget: 23 must be at least 24"):
        tiny(sweep__budget=23)


@pytest.mark.slow
def test_kills_workers_and_a_time_limit_change_no_file_and_a_trial_replays(tmp_path):
    config = tiny(**RACE)
    result = qsweep.sweep(config, "whole", workers=1)
    rows = table("whole")
    assert sum(int(row["seeds"]) for row in rows) == 24
    assert len({row["agent.learning_rate"] for row in rows}) == len(rows)
    assert rows[result.winner]["rank"] == "1" and result.verdict.word == "better"
    study = optuna.load_study(study_name="qsweep", storage="sqlite:///whole/sweep/study.db")
    assert [trial.value for trial in study.trials] == [float(row["value"]) for row in rows]
    assert study.user_attrs["winner"] == result.winner

    brief = qsweep.sweep(tiny(**RACE, sweep__max_minutes=1e-9), workers=1)
    assert len(brief.trials) == 1 and not brief.has_test
    assert "ended the sweep early" in brief.report.read_text()
    make_project(tmp_path, config)
    sweep_through(2, ["sweep"], tmp_path, workers=[1, 1, 2])
    assert outputs() == outputs("whole")

    for row in (min(rows, key=lambda row: row["seeds"]), max(rows, key=lambda row: row["seeds"])):
        command("promote", "--trial", row["number"])
        qsweep.train(qsweep.load_config(), "replay")
        assert qsweep.evaluate(qsweep.load_config(), "replay").iqm["return"].value == float(
            row["value"]
        )


@pytest.mark.slow
def test_a_race_on_ray_changes_no_file(tmp_path):
    config = tiny(**RACE, sweep__test_seeds=[1])
    qsweep.sweep(config, "here", workers=1)
    make_project(tmp_path, config)
    on_ray("sweep")
    assert outputs() == outputs("here")


def test_a_small_sweep_says_that_it_is_fixed_and_can_tune_the_area(caplog):
    assert area_under([(10, 1.0), (20, 4.0), (50, 2.0)]) == (10 + 40 + 60) / 50
    caplog.set_level("INFO", "qsweep")
    small = {"sweep__trials": 2, "sweep__seeds": [7], "sweep__test_seeds": [3]}
    config = tiny(sweep__strategy="race", sweep__metric="AUC", sweep__space=SPACE, **small)
    result = qsweep.sweep(config, workers=1)
    assert "as in sweep.strategy: fixed" in caplog.text
    command("promote", "--trial", 1)
    curve = qsweep.train(qsweep.load_config()).to_pandas()["eval_return"].dropna()
    assert result.trials[1]["value"] == pytest.approx(curve.mean()) and len(curve) == 8
    refusal = r"eval_every_steps and train\.total_steps must be above 0"
    with pytest.raises(qsweep.UserError, match=refusal):
        qsweep.sweep(tiny(sweep__metric="auc_length", train__eval_every_steps=0), workers=1)


@pytest.mark.slow
def test_one_setting_for_two_tasks_whose_scores_differ_in_size():
    tasks = {"short": {}, "long": {"env.kwargs.rounds": 20, "agent.gamma": 0}}
    result = qsweep.sweep(tiny(**RACE, sweep__tasks=tasks), workers=1)
    assert json.loads(outputs()["result.json"])["trainings"] == 24
    assert 0.8 < result.trials[result.winner]["value"] <= 1
    assert result.verdict.word == "better" and "return on long" in result.report.read_text()
    seed = json.loads(outputs()["records.json"])["content"]["trials"][1]["seeds"][0]
    command("promote", "--trial", 1, code=2)
    command("promote", "--trial", 1, "--task", "long")
    qsweep.train(qsweep.load_config())
    found = qsweep.evaluate(qsweep.load_config()).by_seed[seed["seed"]]["return"]
    assert found == seed["tasks"]["long"]["score"]
    with pytest.raises(qsweep.UserError, match=r"tasks\.a: agent\.learning_rate is the sweep's"):
        qsweep.sweep(tiny(**RACE, sweep__tasks={"a": {"agent.learning_rate": 1}}))


@pytest.mark.parametrize("strategy", ["race", "fixed"])
def test_the_replay_measure_on_a_table_without_noise(strategy):
    generator, count = np.random.default_rng(0), 30
    columns = {name: generator.integers(1, 99, count) for name in tuners.RANGES}
    columns["buffer_size"] += 100
    for name in ("learning_rate", "initial_epsilon", "target_epsilon"):
        columns[name] = generator.uniform(0.01, 1, count)
    columns |= {name: generator.random(count) < 0.5 for name in tuners.SWITCHES}
    lines = [["config", *columns], *zip(range(count), *columns.values(), strict=True)]
    Path("configs.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    rates = columns["learning_rate"]
    scores = [f"{n},{seed},0,{rate}" for n, rate in enumerate(rates) for seed in range(10)]
    Path("scores.csv").write_text("\n".join(["config,seed,50,100", *scores]))
    recorded = tuners.Table(Path())
    assert recorded.score(recorded.points[rates.argmax()], [0]) == pytest.approx(1)
    assert np.mean([recorded.score(one, [3]) for one in recorded.points]) == pytest.approx(0)
    assert 0.5 < tuners.replay(recorded, strategy, 48, generator) < 1 + 1e-9


@pytest.mark.parametrize(("strategy", "expected"), [("race", True), ("fixed", False)])
def test_a_whole_file_of_version_1_keeps_its_strategy(strategy, expected):
    sweep = {"strategy": strategy, "sampler": "tpe", "prune": True}
    Path("params.yaml").write_text(json.dumps({"format_version": 1, "sweep": sweep}))
    assert races(qsweep.load_config()) == expected
