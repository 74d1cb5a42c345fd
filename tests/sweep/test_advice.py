"""A sweep's decision, its advice and its importances say only what its trials bear out."""

import math

import numpy as np
import pytest

import qsweep
from qsweep.pipeline.config.load import stored_config, with_values
from qsweep.pipeline.config.space import read_space
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.sweep.default_space import with_guessed_keys
from qsweep.pipeline.sweep.points import Points, task_configs
from qsweep.pipeline.sweep.results.advice import Advice
from qsweep.pipeline.sweep.results.importances import importances
from qsweep.pipeline.sweep.results.outcome import Outcome
from qsweep.pipeline.sweep.results.report import write_report
from qsweep.pipeline.sweep.trials import Records, SeedResult, Trial
from tests.sweep.test_climb import GAMMA, HISTORY, climbed, fitted, noise

RATE = "agent.learning_rate"
STEPS = "train.total_steps"
SPACE = {GAMMA: {"low": 0.9, "high": 0.999}, RATE: {"low": 1e-4, "high": 1e-2, "log": True}}
TEST_SEEDS = range(200, 208)


def trial(number, scores, seeds=(100, 101, 102), **point):
    results = [
        SeedResult(seed, "finished", score, []) for seed, score in zip(seeds, scores, strict=False)
    ]
    point = {GAMMA: point.get("gamma", 0.99 - number / 200), RATE: 1e-3}
    return Trial(number, point, results)


def records(tuning, start, winner, *, floor=0.0, gamma=0.985, sweep=None, **others):
    """A sweep that trial 1 has won, from each trial's tuning scores and both sides' test scores."""
    overrides = {"sweep": {"space": SPACE} | (sweep or {}), "evaluate.conditions": {"other": {}}}
    config = qsweep.load_config(preset="general", overrides=overrides)
    trials = [trial(number, scores) for number, scores in enumerate(tuning)]
    trials[1] = trial(1, tuning[1], gamma=gamma)
    return Records(
        params=config.to_dict(),
        trials=trials,
        tested=[trial(0, start, TEST_SEEDS), trial(1, winner, TEST_SEEDS, gamma=gamma)],
        baselines={"": {"random": dict.fromkeys(TEST_SEEDS, floor)}},
        **others,
    )


def advice_on(swept):
    return Advice(Outcome(swept))


RISING = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]


@pytest.mark.parametrize(
    ("gains", "decision", "said"),
    [
        ([5, 6, 5, 7, 5, 6, 5, 6], "promote", "Promote trial 1"),
        ([1, -1, 2, -2, 1, -1, 2, -1], "keep", "More sweep.test_seeds"),
        ([0] * 8, "keep", "the same as the starting params"),
        ([-5, -6, -5, -7, -5, -6, -5, -6], "keep", "lucky"),
    ],
)
def test_the_report_gives_one_decision(tmp_path, gains, decision, said):
    swept = records([[1], [9]], RISING, [a + b for a, b in zip(RISING, gains, strict=True)])
    write_report(tmp_path / "report.html", Outcome(swept))
    page = (tmp_path / "report.html").read_text()
    assert Outcome(swept).decision == decision and said in page
    assert ("Keep your params" in page) == (decision == "keep")
    assert ("<code>qsweep promote</code>" in page) == (decision == "promote")


def test_a_tie_of_single_seeds_is_not_taken_for_the_best_score():
    tuning = [[0, 0], [1, 1, 1], [1], [1], [1], [0]]
    (unsteady,) = advice_on(records(tuning, [0] * 8, [1, 0] * 4)).sentences()
    assert "4 of its 8 test seeds" in unsteady and "3 of those trials had only one" in unsteady
    (steady,) = advice_on(records(tuning, [0] * 8, [1] * 8)).sentences()
    assert "sweep.metric: auc" in steady


def test_the_area_is_not_advised_where_a_sweep_would_refuse_it():
    swept = records([[0], *[[1]] * 4], [0] * 8, [1] * 8)
    assert "auc" in advice_on(swept).sentences()[0]
    swept.params["train"]["eval_every_steps"] = 0
    assert not advice_on(swept).sentences()


def test_trials_that_tie_below_the_winner_bring_no_diagnosis_and_no_narrower_range():
    advice = advice_on(records([[-200], [-184], *[[-200]] * 4], [-200] * 8, RISING, floor=-200))
    assert not advice.needs_diagnosis
    assert advice.sentences() == [
        "5 of 6 trials score exactly -200.0, so the search had little to go on. The winner scores "
        "-184.0."
    ]


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_a_tie_above_the_winner_is_not_said_to_lie_below_it(direction):
    """A winner is lower where that is better, and where a race or a constraint chose it."""
    swept = records([[5], [3], *[[5]] * 4], RISING, RISING, sweep={"direction": direction})
    (sentence,) = advice_on(swept).sentences()
    assert "below" not in sentence and "The winner scores 3.000" in sentence


def test_scores_under_the_tests_own_condition_are_not_held_against_the_tuning_seeds():
    other = {"test_condition": "other"}
    tied = advice_on(records([[0], *[[1]] * 4], [0] * 8, [0.5] * 8, sweep=other))
    assert not tied.sentences()
    worse = advice_on(records([[1], [9]], RISING, [score - 5 for score in RISING], sweep=other))
    assert "lucky" not in worse.next_step and "under other" in worse.next_step


def test_a_winner_that_never_led_in_score_is_not_called_lucky():
    outcome = Outcome(records([[9], [1]], RISING, [score - 5 for score in RISING]))
    assert outcome.decision == "keep" and "lucky" not in Advice(outcome).next_step


def test_the_report_says_why_a_winner_that_scores_worse_is_to_be_promoted(tmp_path):
    constraint = {"constraints": {"late": {"max": 4}}}
    swept = records([[9], [1]], RISING, [score - 5 for score in RISING], sweep=constraint)
    for side, lates in zip(swept.tested, (RISING, [0] * 8), strict=True):
        for seed, late in zip(side.seeds, lates, strict=True):
            seed.metrics["late"] = late
    write_report(tmp_path / "report.html", Outcome(swept))
    page = (tmp_path / "report.html").read_text()
    assert "Promote trial 1" in page and "Verdict: worse" in page
    assert "Only the starting params break a constraint" in page


def test_advice_is_dropped_where_the_search_could_follow_it_and_is_otherwise_a_guess():
    findings = [
        Finding("inside", "", {GAMMA: 0.993, RATE: 0.002}),
        Finding("outside", "", {GAMMA: 0.5}),
        Finding("not searched", "", {HISTORY: 4}),
        Finding("for the code", ""),
    ]
    advice = advice_on(records([[0]] * 4, [0] * 8, [0] * 8, findings={"": findings}))
    assert {finding.kind: finding.to_try for finding in advice.findings[""]} == {
        "outside": {"sweep.guesses": [{GAMMA: 0.5}]},
        "not searched": {"sweep.guesses": [{GAMMA: 0.985, HISTORY: 4}]},
        "for the code": {},
    }


def test_advice_for_a_key_that_a_task_sets_goes_to_that_task_since_no_guess_could_have_it():
    tasks = {"lake": {"env.id": "FrozenLake-v1", STEPS: 1000}}
    findings = {"lake": [Finding("own", "", {STEPS: 4000}), Finding("shared", "", {HISTORY: 4})]}
    swept = records([[0]] * 4, [0] * 8, [0] * 8, sweep={"tasks": tasks}, findings=findings)
    own, shared = advice_on(swept).findings["lake"]
    assert list(shared.to_try) == ["sweep.guesses"]
    followed = with_guessed_keys(with_values(stored_config(swept.params), own.to_try))
    assert task_configs(followed)["lake"].train.total_steps == 4000


@pytest.mark.parametrize(
    ("gain", "gamma", "is_named"), [(5, 0.9, True), (0, 0.9, False), (5, 0.5, False)]
)
def test_only_a_better_winner_at_the_edge_is_said_to_be_held_back(gain, gamma, is_named):
    swept = records([[1], [9]], RISING, [score + gain for score in RISING], gamma=gamma)
    assert any("edge of its range" in each for each in advice_on(swept).sentences()) == is_named


def test_importances_are_the_shares_of_an_analysis_of_variance():
    """With two values, normalising keeps the shares, and one key decides them in all but one."""
    space = read_space({"agent.double": {"choices": [False, True]}, RATE: SPACE[RATE]})
    doubles = [False] * 10 + [True] * 10
    scores = [0.0] * 10 + [0.0] + [1.0] * 9
    trials = [
        Trial(number, {"agent.double": double, RATE: 1e-3}, [SeedResult(0, "finished", score, [])])
        for number, (double, score) in enumerate(zip(doubles, scores, strict=True))
    ]
    explained = np.corrcoef(doubles, scores)[0, 1] ** 2
    assert importances(space, trials, 1) == {"agent.double": pytest.approx(explained)}


@pytest.mark.parametrize("sampler_seed", range(3))
@pytest.mark.parametrize(
    ("score", "keys"),
    [
        (lambda point, seed: 0.0, set()),
        (noise, set()),
        (
            lambda point, seed: 1 - math.log10(point[RATE] / 5e-4) ** 2 + noise(point, seed) / 30,
            {RATE},
        ),
    ],
    ids=["all tie", "noise", "one key"],
)
def test_in_a_race_only_keys_with_an_effect_have_importance(score, keys, sampler_seed):
    overrides = {"sweep.max_cost": 25, "sweep.sampler_seed": sampler_seed}
    found, _ = climbed(score, **overrides)
    assert importances(Points(fitted(**overrides)).searched(), found.trials, 1).keys() == keys
