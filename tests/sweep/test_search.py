"""The search and its verdict, on objectives that need no training."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import optuna
import pytest
from optuna.samplers import RandomSampler
from scipy.stats import binom

from qsweep.errors import QsweepError
from qsweep.pipeline.analysis.statistics import ERROR_RATE
from qsweep.pipeline.cache.run_cache import RunCache
from qsweep.pipeline.cache.store import RunStore
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.runs.choose_executor import Execution, Workload
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.pruning import MedianCurve, Pruner, pruner_for
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import SeedResult, Trial, ranked
from qsweep.pipeline.user_code.session import Session
from tests.sweep.tiny import Scored, retested, searched, tiny

pytestmark = pytest.mark.usefixtures("importable")
GAMMA_ONLY = {"agent.gamma": {"low": 0.0, "high": 0.99, "log": False}}


def curve(*values):
    return [(40 * index, value) for index, value in enumerate(values, start=1)]


def complete(number, value, along_the_way):
    return Trial(number, {}, [SeedResult(0, "finished", value, along_the_way)])


@pytest.mark.parametrize("strategy", [{"trials": 5}, {"strategy": "race", "max_cost": 8}])
def test_pure_noise_is_called_better_no_more_often_than_stated(strategy):
    changes = {f"sweep__{key}": value for key, value in strategy.items()}
    config = tiny(sweep__test_seeds=list(range(10, 20)), sweep__space=GAMMA_ONLY, **changes)
    noise = np.random.default_rng(0)
    trainings = Scored(config, lambda point, seed: noise.normal())
    sweeps, gained_in_tuning, called_better = 160, 0, 0
    for _ in range(sweeps):
        found = searched(config, trainings)
        gained_in_tuning += found.winner.value > found.trials[0].value
        called_better += retested(config, trainings, found)[1].verdict.word == "better"
    assert gained_in_tuning > 0.7 * sweeps
    assert called_better <= binom.ppf(0.99, sweeps, ERROR_RATE)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_tpe_closes_in_on_the_best_value(direction):
    config = tiny(sweep__trials=32, sweep__direction=direction, sweep__space=GAMMA_ONLY)
    trainings = Scored(config, lambda one, _: -config.sweep.sign * abs(one["agent.gamma"] - 0.2))
    found = searched(config, trainings)
    assert np.median([abs(trial.value) for trial in found.trials[16:]]) < 0.15
    assert retested(config, trainings, found)[1].verdict.word == "better"


def test_a_winner_that_fails_on_a_test_seed_gives_way_to_the_next():
    space = {"agent.gamma": {"choices": [0.1, 0.2]}}
    config = tiny(sweep__sampler="grid", sweep__space=space)
    trainings = Scored(config, lambda point, _: -point["agent.gamma"])
    found, start = searched(config, trainings), trainings.start
    fails = SimpleNamespace(result=Mock(side_effect=QsweepError("it blew up")), withdraw=Mock())
    trainings.start = lambda point, *a, **k: (
        fails if point == found.winner.point else start(point, *a)
    )
    (trials, _, _), tested = retested(config, trainings, found)
    assert tested.winner.point == {"agent.gamma": 0.2}
    assert (trials[1].state, trials[1].note) == ("FAIL", "it blew up")


def test_a_sampler_keeps_its_place_when_tasks_rescale_the_trials():
    changes = {"sweep__sampler": "optuna.samplers:QMCSampler", "sweep__tasks": {"a": {}, "b": {}}}
    config = tiny(sweep__trials=32, sweep__space=GAMMA_ONLY, **changes)
    assert len(searched(config, Scored(config, lambda *_: 0.0)).trials) == 32


def test_ties_go_to_the_sooner_learner_and_then_the_lower_number():
    late, soon = curve(10, 500), curve(400, 500)
    trials = [Trial(0, {}), *map(complete, (1, 2, 3, 4), (500, 500, 500, 499), [late, *[soon] * 3])]
    assert [trial.number for trial in ranked(trials, 1)] == [2, 3, 1, 4, 0]


def median_of(trials):
    median_curve = MedianCurve()
    for trial in trials:
        median_curve.add(trial)
    return median_curve


def test_the_median_curve_is_that_of_the_complete_trials_at_the_nearest_evaluation():
    curves = [curve(5, 20), curve(1, 40), curve(3, 10), curve(9, 30)]
    trials = [complete(number, 0, points) for number, points in enumerate(curves)]
    trials += [Trial(4, {}, refusal="no"), complete(5, 0, curve(99))]
    assert median_of(trials[:3]).values() == [3] * 76 + [20] * 24
    assert median_of(trials).values() == [4] * 76 + [25] * 24


def test_only_a_trial_that_has_had_its_chance_is_pruned():
    earlier = [complete(number, 9, curve(*[9] * 8)) for number in range(4)]
    flat = curve(*[1] * 8)

    def verdict(*curves, known_until=math.inf, **changes):
        config = tiny(sweep__metric="return", **{"sweep__direction": "maximize"} | changes)
        return pruner_for(config, median_of(earlier)).hopeless_at(curves, known_until)

    assert pruner_for(tiny(), median_of(earlier[:3])) is None
    assert verdict(flat, flat, agent__epsilon__fraction=0.1) == 160
    assert verdict(flat, flat, agent__epsilon__fraction=0.7) == 240
    assert verdict(flat, flat, agent__epsilon__fraction=0.9) is None
    assert verdict(flat, curve(1, 9, 1, 1, 1, 1, 1, 1)) is None
    assert verdict(flat, flat[:2], known_until=80) is None
    assert verdict(flat, flat, sweep__direction="minimize") is None


def trial_under(threshold, out):
    experiment = Experiment("sweep", tiny(), Outputs(out), Session(), Execution(workers=1))
    pruner = threshold and Pruner("return", 1, [threshold] * 100, first_step=160, budget=320)
    with experiment.open():
        experiment.start_workers(Workload(1, 1, has_user_code=True, input_files=list))
        point = {"agent.learning_rate": 0.001}
        return TrialRunner(tiny(), experiment).start(point, [1, 2], pruner).result()


def test_a_pruned_trial_stops_training(monkeypatch):
    monkeypatch.setattr(RunCache, "remove_checkpoints", lambda reuse, key: None)
    assert [seed.status for seed in trial_under(99, "outputs")] == ["pruned", "pruned"]
    folders = RunStore(Outputs("outputs"), "sweep").checkpoint_folders()
    assert [Checkpoints(folder).outline()["trainer"]["step"] for folder in folders] == [160, 160]


def test_a_seed_that_paused_beside_a_better_one_ends_as_if_it_had_not(caplog):
    caplog.set_level("INFO", "qsweep")
    whole = trial_under(None, "whole")
    worse, better = sorted(max(value for _, value in seed.curve[:4]) for seed in whole)
    assert trial_under((worse + better) / 2, "paused") == whole
    assert caplog.text.count("from the checkpoint at step 160") == 1


class Halves(RandomSampler):
    """Proposes the middle of the range, and then half of whatever has scored best."""

    def __init__(self, seed, factor):
        super().__init__(seed)
        self.factor = factor

    def sample_independent(self, study, trial, name, distribution):
        return study.best_trial.params[name] * self.factor


def test_any_optuna_sampler_is_asked_and_told():
    sampler = {"sweep__sampler": f"{__name__}:Halves", "sweep__sampler_kwargs": {"factor": 0.5}}
    small = {"sweep__trials": 4, "sweep__generation_size": 1, "sweep__space": GAMMA_ONLY}
    config = tiny(**sampler, **small, agent__gamma=0.8, sweep__strategy="race")
    found = searched(config, Scored(config, lambda point, _: -abs(point["agent.gamma"] - 0.1)))
    assert [trial.point["agent.gamma"] for trial in found.trials] == [0.8, 0.4, 0.2, 0.1]


class PassesOn(optuna.samplers.RandomSampler):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


def test_a_subclass_is_seeded_through_its_kwargs():
    config = tiny(sweep__sampler=f"{__name__}:PassesOn", sweep__space=GAMMA_ONLY)
    first, again = (searched(config, Scored(config, lambda p, _: p["agent.gamma"])) for _ in "12")
    assert first == again


def test_a_sampler_may_use_up_its_space():
    space = {"agent.gamma": {"choices": [0.1, 0.2, 0.3]}}
    config = tiny(sweep__sampler="optuna.samplers:BruteForceSampler", sweep__space=space)
    found = searched(config, Scored(config, lambda point, _: -point["agent.gamma"]))
    assert (len(found.trials), found.winner.point) == (4, {"agent.gamma": 0.1})


@pytest.mark.parametrize("name", ["QMCSampler", "NSGAIISampler", "GPSampler"])
def test_optunas_own_samplers_repeat(name):
    config = tiny(
        sweep__sampler=f"optuna.samplers:{name}", sweep__trials=15, sweep__space=GAMMA_ONLY
    )
    first, again = (searched(config, Scored(config, lambda p, _: p["agent.gamma"])) for _ in "12")
    assert first == again and len({str(trial.point) for trial in first.trials}) == 15
