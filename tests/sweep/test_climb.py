"""How the race climbs, spends and ends, on objectives whose best point is known."""

import math
from collections import Counter

import numpy as np
import pytest

import qsweep
from qsweep.pipeline.config.search_schema import DEFAULT_SPACE
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.runs.choose_executor import Execution
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.default_space import with_fitted_space
from qsweep.pipeline.sweep.race.standings import cheapest_as_good
from qsweep.pipeline.user_code.session import Session
from tests.sweep.tiny import Scored, retested, searched

STEPS, GAMMA, HISTORY = "train.total_steps", "agent.gamma", "model.history"


def fitted(preset="general", **overrides):
    config = qsweep.load_config(preset=preset, overrides=overrides)
    experiment = Experiment("sweep", config, Outputs("outputs"), Session(), Execution())
    return with_fitted_space(config, experiment)


class Priced(Scored):
    """Runs whose cost is their share of the start's steps."""

    def cost(self, point):
        return point[STEPS] / 200_000


def climbed(score, **overrides):
    config = fitted(**overrides)
    trainings = Priced(config, score)
    return searched(config, trainings), trainings


def spent(found):
    return sum(trial.cost * len(trial.seeds) for trial in found.trials)


def noise(point, seed):
    return np.random.default_rng([seed, *str(point).encode()]).normal()


def test_it_finds_two_keys_that_a_task_needs_and_pays_for_no_idle_steps():
    def score(point, seed):
        learned = min(point[STEPS] / 50_000, 1)
        return learned * (1 + (point[HISTORY] > 0) + (point[GAMMA] < 0.8))

    found, _ = climbed(score)
    assert found.winner.value == 3 and found.winner.cost <= 1
    assert found.ending == "converged" and spent(found) < 35
    assert max(trial.cost for trial in found.trials) <= 4


def test_it_pays_for_steps_where_they_pay():
    found, _ = climbed(lambda point, seed: min(point[STEPS] / 1e6, 1) + 0.02 * noise(point, seed))
    assert found.winner.point[STEPS] >= 900_000 and spent(found) <= 60


def test_where_nothing_is_found_it_screens_again_at_greater_length():
    found, _ = climbed(
        lambda point, _: float(point["agent.novelty"] > 0 and point[STEPS] > 500_000)
    )
    assert found.winner.value == 1


def test_a_start_at_the_ceiling_wins_without_a_test_and_cheaper_params_are_found():
    found, trainings = climbed(lambda point, _: 500.0 * min(point[STEPS] / 40_000, 1))
    assert (found.winner.number, found.ending) == (0, "converged") and spent(found) < 20
    cheapest = cheapest_as_good(found.trials, found.winner, floor=0, sign=1)
    assert cheapest.point[STEPS] <= 50_000 and cheapest.scores == [500] * 3
    _, tested = retested(fitted(), trainings, found)
    assert not tested.has_test and {seed for _, seed in trainings.started} == {100, 101, 102}


def test_the_diagnosis_is_followed_early_and_only_inside_the_space():
    config = fitted()
    trainings = Priced(config, noise)
    advice = [{"agent.double": True}, {"agent.epsilon.end": 0.9, "agent.loss": "huber"}]
    trainings.findings = lambda *_: [Finding("a", "b", to_try) for to_try in advice]
    trials = searched(config, trainings).trials
    followed = trials[0].point | {"agent.epsilon.end": 0.1}
    assert followed in [trial.point for trial in trials[:13]]


@pytest.mark.parametrize(
    ("limits", "most_cost", "most_runs"),
    [
        ({"sweep.max_cost": 9}, 9, math.inf),
        ({"sweep.max_cost": 9, "sweep.budget": 200}, 9, math.inf),
        ({"sweep.max_cost": 900, "sweep.budget": 24}, math.inf, 24),
        ({"sweep.trials": 9}, math.inf, 27),
    ],
)
def test_the_first_limit_ends_it_and_a_higher_one_only_adds_runs(limits, most_cost, most_runs):
    short, first = climbed(noise, **limits)
    _, more = climbed(noise, **{"sweep.max_cost": 45})
    assert short.ending == "limit" and len(first.started) < len(more.started)
    assert first.started == more.started[: len(first.started)]
    assert most_cost - 4 < spent(short) <= most_cost or len(first.started) == most_runs
    assert max(Counter(first.started).values()) == 1


def test_the_default_space_is_fitted_to_the_start():
    config = fitted(**{STEPS: 80_000, "model.hidden": [32, 8]})
    space = config.sweep.space
    assert space[STEPS] == {"low": 10_000, "high": 1_280_000, "log": True}
    assert space["model.hidden"] == {"choices": [[16, 4], [32, 8], [64, 16], [128, 32]]}
    assert (config.model.history, config.agent.novelty, config.agent.epsilon.max_hold) == (0, 0, 64)


@pytest.mark.parametrize(
    ("overrides", "keys"),
    [
        ({}, "total_steps hidden updates_per_step history novelty"),
        (
            {"env.id": "Pendulum-v1"},
            "total_steps hidden updates_per_step history novelty action_bins",
        ),
        ({"model.recurrent": "gru"}, "total_steps hidden updates_per_step novelty"),
        ({"agent.learner": "online", "sweep.metric": "auc"}, "hidden history novelty"),
        ({"train.total_episodes": 9}, "hidden updates_per_step history novelty"),
        ({"sweep.sampler": "tpe"}, ""),
        ({"sweep.tasks": {"a": {}, "b": {STEPS: 5000}}}, ""),
    ],
)
def test_the_default_space_has_only_what_the_task_can_use(overrides, keys):
    added = [key for key in fitted(**overrides).sweep.space if DEFAULT_SPACE[key] == "auto"]
    assert [key.rpartition(".")[2] for key in added] == keys.split()


@pytest.mark.parametrize(
    ("sweep", "is_earlier"),
    [("{budget: 48}", True), ("{sampler: tpe}", True), ("{metric: length}", False)],
)
def test_an_older_file_that_chose_its_search_keeps_its_space(sweep, is_earlier, tmp_path):
    (tmp_path / "params.yaml").write_text(f"format_version: 3\nsweep: {sweep}\n")
    space = qsweep.load_config().sweep.space
    assert (space[GAMMA]["low"], STEPS in space) == ((0.9, False) if is_earlier else (0.5, True))
