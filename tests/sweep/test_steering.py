"""Guesses, constraints, earlier sweeps and lists of cases."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest

import qsweep
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep import retest
from qsweep.pipeline.sweep.default_space import with_guessed_keys
from qsweep.pipeline.sweep.race.race import Race
from qsweep.pipeline.sweep.search import Search
from qsweep.pipeline.sweep.trials import EarlierSweep, SeedResult, Trial, read_records
from tests.sweep.tiny import Scored, outputs, retested, searched, table, tiny

pytestmark = pytest.mark.usefixtures("importable")
RATE = "agent.learning_rate"
SMALL = {
    "sweep__strategy": "race",
    "sweep__max_cost": 6,
    "sweep__space": {RATE: {"low": 1e-4, "high": 0.01, "log": True}},
    "sweep__test_seeds": [1, 2],
    "train__eval_every_steps": 0,
}
WIDER = SMALL | {"sweep__space": {RATE: {"low": 1e-4, "high": 0.2, "log": True}}}


@pytest.mark.parametrize("strategy", ["race", "fixed"])
def test_guesses_come_first_and_add_no_value_that_the_user_did_not_write(strategy):
    guesses = [{"agent": {"learning_rate": "5e-1"}}, {"agent.batch_size": 64}]
    changes = {"sweep__strategy": strategy, "sweep__max_cost": 20, "sweep__guesses": guesses}
    config = with_guessed_keys(tiny(**SMALL | changes))
    points = [trial.point for trial in searched(config, Scored(config, lambda *_: 0.0)).trials]
    assert points[1:3] == [points[0] | {RATE: 0.5}, points[0] | {"agent.batch_size": 64}]
    assert all(
        point[RATE] <= 0.01 and point["agent.batch_size"] in (16, 64) for point in points[3:]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sweep__guesses": [{"agent.gama": 0.8}]}, "sweep.guesses.*Did you mean agent.gamma"),
        ({"sweep__guesses": [{RATE: -1}]}, r"sweep.guesses.0: agent.learning_rate cannot be -1"),
        ({"sweep__guesses": [{"env.kwargs.rounds": 2}]}, "Write its usual value"),
        (
            {"sweep__guesses": [{"env.kwargs.rounds": 0}], "env__kwargs__rounds": 1},
            "sweep.guesses.0.*must be a round",
        ),
        ({"sweep__constraints": {"lenght": {"max": 1}}}, "no metric 'lenght'. It has: return"),
        ({"sweep__constraints": {"length": {}}}, "needs min or max"),
        ({"sweep__constraints": {"length": {"min": 2, "max": 1}}}, "below max"),
        ({"sweep__learn_from": 123}, "0123: there is no such sweep"),
        ({"sweep__learn_from": ["a"], "sweep__sampler": "tpe"}, "needs a race"),
        ({"sweep__test_condition": "absent"}, "has no 'absent'"),
        ({"evaluate__reset_options_each": [{"day": 1}]}, "tune and test on the same case"),
    ],
)
def test_a_mistake_is_refused_before_any_training(change, message):
    with pytest.raises(qsweep.UserError, match=message):
        qsweep.sweep(tiny(**SMALL | change), workers=1)
    assert not Path("outputs/.qsweep/results").exists()


def trade_off(point, seed):
    """The return rises with gamma, and so does the risk, which passes 0.3 at a gamma of 0.3."""
    luck = 0.01 * np.random.default_rng([seed, int(1e6 * point["agent.gamma"])]).normal(size=2)
    return {"return": point["agent.gamma"] + luck[0], "risk": point["agent.gamma"] + luck[1]}


@pytest.mark.parametrize("strategy", [{"strategy": "race", "max_cost": 40}, {"trials": 40}])
def test_the_search_closes_in_on_a_constraint_from_its_feasible_side(strategy):
    config = tiny(
        sweep__space={"agent.gamma": {"low": 0.0, "high": 0.99, "log": False}},
        sweep__constraints={"risk": {"max": 0.3}},
        **{f"sweep__{key}": value for key, value in strategy.items()},
    )
    trainings = Scored(config, trade_off)
    found = searched(config, trainings)
    assert 0.2 < found.winner.point["agent.gamma"] < 0.31 and found.trials[0].excess
    assert np.median([trial.point["agent.gamma"] for trial in found.trials[-10:]]) < 0.5
    _, tested = retested(config, trainings, found)
    assert [each.word for each in tested.judgements(tested.start)] == ["broken"]


@pytest.mark.parametrize(
    ("start_risk", "winner_risk", "gain", "constraint", "verdict"),
    [
        (0.1, 0.1, 5, "met", "better"),
        (0.1, 0.299, 5, "cannot tell", "better"),
        (0.1, 0.31, 5, "broken", "cannot tell"),
        (0.9, 0.5, 5, "broken", "cannot tell"),
        (0.9, 0.1, -5, "met", "better"),
        (0.9, 0.299, -5, "cannot tell", "worse"),
    ],
)
def test_the_verdict_under_a_constraint(start_risk, winner_risk, gain, constraint, verdict):
    def side(number, score, risk):
        spreads = enumerate(np.linspace(-0.02, 0.02, 10))
        results = [
            SeedResult(
                seed, "finished", score + spread * (1 + number), [], {}, {"risk": risk + spread}
            )
            for seed, spread in spreads
        ]
        return Trial(number, {}, results)

    search = tiny(sweep__constraints={"risk": {"max": 0.3}}).sweep
    tested = retest.Tested(side(0, 0, start_risk), side(1, gain, winner_risk), search)
    assert [each.word for each in tested.judgements(tested.winner)] == [constraint]
    assert tested.verdict.word == verdict


def test_a_constraint_is_in_every_file():
    result = qsweep.sweep(tiny(**WIDER, sweep__constraints={"return": {"max": 0.25}}), workers=1)
    rows = table()
    feasible = [float(row["return"]) <= 0.25 for row in rows]
    assert [row["feasible"] == "true" for row in rows] == feasible and not all(feasible)
    assert feasible[result.winner] and {row["length"] for row in rows} == {"1.0"}
    study = optuna.load_study(study_name="qsweep", storage="sqlite:///outputs/sweep/study.db")
    excesses = [trial.constraints["return at most 0.25"] for trial in study.trials]
    assert excesses == [float(row["return"]) - 0.25 for row in rows]
    (judged,) = json.loads(outputs()["result.json"])["constraints"].values()
    assert (judged["value"], [judged["verdict"]]) == (
        result.score.value,
        [*result.constraints.values()],
    )
    assert "return at most 0.25" in result.report.read_text()


def test_a_changed_space_keeps_the_old_sweep_and_the_printed_line_learns_from_it(caplog):
    caplog.set_level("INFO", "qsweep")
    first = qsweep.sweep(tiny(**SMALL), workers=1)
    old_files, name = outputs(), read_records(Outputs("outputs")).name
    assert "learn_from" not in caplog.text
    qsweep.sweep(tiny(**WIDER), workers=1)
    assert outputs(f"outputs/sweeps/{name}") == old_files != outputs()

    _, option = shlex.split(re.search("add: (.*)", caplog.text)[1])
    learn_from = qsweep.load_config(preset="maze", overrides=[option]).sweep.learn_from
    config = tiny(**WIDER, sweep__learn_from=learn_from)
    learned = qsweep.sweep(config, workers=1)
    (earlier,) = read_records(Outputs("outputs")).earlier
    assert earlier.is_same_task and len(earlier.trials) == len(first.trials)
    assert learned.trials[1][RATE] == first.config.agent.learning_rate

    shutil.copytree("outputs/sweep", "colleague/sweep")
    qsweep.sweep(config, "colleague", workers=1)
    assert outputs("colleague") == outputs()
    with pytest.raises(qsweep.UserError, match="maximizes return, and this one minimizes"):
        other = tiny(**WIDER, sweep__learn_from=["colleague/sweep"], sweep__direction="minimize")
        qsweep.sweep(other, workers=1)


def test_a_shorter_call_leaves_the_longer_one_kept_and_a_longer_one_takes_its_place():
    qsweep.sweep(tiny(**WIDER), workers=1)
    whole, name = outputs(), read_records(Outputs("outputs")).name
    qsweep.sweep(tiny(**WIDER | {"sweep__max_cost": 2}), workers=1)
    assert outputs(f"outputs/sweeps/{name}") == whole != outputs(f"outputs/sweeps/{name}-2")
    qsweep.sweep(tiny(**WIDER | {"sweep__max_cost": 7}), workers=1)
    assert outputs(f"outputs/sweeps/{name}") == outputs() != whole
    with pytest.raises(qsweep.UserError, match="tuned on seeds or cases"):
        swapped = {"sweep__seeds": [1], "sweep__test_seeds": [7], "sweep__learn_from": name}
        qsweep.sweep(tiny(**WIDER | swapped), workers=1)


@pytest.mark.parametrize("is_same_task", [True, False])
def test_misleading_evidence_is_forgotten_and_true_evidence_saves_runs(is_same_task):
    space = {"agent.gamma": {"low": 0.0, "high": 0.99, "log": False}}

    def swept(score, max_cost, learned_from=None):
        config = tiny(
            **SMALL | {"sweep__space": space, "sweep__max_cost": max_cost}, sweep__trials=None
        )
        trainings = Scored(config, lambda point, _: score(point["agent.gamma"]))
        earlier = []
        if learned_from:
            trials, winner, _ = learned_from
            earlier = [EarlierSweep("a", trials, winner.point, is_same_task)]
        return Search(config, trainings, Race(config, trainings, earlier)).run()

    def true(gamma):
        return 1 - abs(gamma - 0.2)

    misleading = swept(lambda gamma: 100 * gamma, 20)
    assert swept(true, 30, misleading).winner.value > 0.95
    assert swept(true, 3, swept(true, 20)).winner.value > 0.9 > swept(true, 3).winner.value


def test_a_sweep_of_the_first_format_is_kept_and_can_be_learned_from():
    records = Path("outputs/sweep/records.json")
    records.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "fixtures" / "records-v1.json", records)
    before = read_records(Outputs("outputs"))
    qsweep.sweep(tiny(**SMALL, sweep__learn_from="outputs"), workers=1)
    (earlier,) = read_records(Outputs("outputs")).earlier
    assert not earlier.is_same_task
    assert before in [read_records(Outputs(kept)) for kept in Path("outputs/sweeps").iterdir()]


def test_a_sweep_that_tunes_on_cases_is_tested_on_others():
    cases = {
        "evaluate__reset_options_each": [{"day": day} for day in range(9)],
        "evaluate__conditions": {
            "later": {"evaluate.reset_options_each": [{"day": 9}, {"day": 10}]}
        },
        "sweep__test_condition": "later",
    }
    result = qsweep.sweep(tiny(**WIDER, **cases), workers=1)
    winner = Path("outputs/sweep/winner")
    evaluation = qsweep.evaluate(qsweep.load_config(winner / "params.yaml"), winner)
    assert evaluation.conditions["later"].iqm["return"] == result.score != evaluation.iqm["return"]
