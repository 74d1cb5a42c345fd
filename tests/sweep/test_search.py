"""The search and its verdict, on objectives that need no training."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from qsweep.pipeline.analysis.statistics import ERROR_RATE
from qsweep.pipeline.sweep.dispatch import split
from qsweep.pipeline.sweep.points import trial_config
from qsweep.pipeline.sweep.pruning import bar_from, hopeless_at
from qsweep.pipeline.sweep.search import generations, retest
from qsweep.pipeline.sweep.trials import SeedResult, Trial, ranked
from qsweep.pipeline.sweep.work import Piece, Task, perform
from tests.sweep.tiny import tiny

pytestmark = pytest.mark.usefixtures("importable")
GAMMA_ONLY = {"agent.gamma": {"low": 0.0, "high": 0.99, "log": False}}


def scoring(objective):
    def train(configs, bar):
        return {
            number: [SeedResult(s, "finished", objective(one), []) for s in one.train.seeds]
            for number, one in configs.items()
        }

    return train


def searched(config, train):
    return [trial for generation in generations(config, [], train) for trial in generation]


def curve(*values):
    return [(40 * index, value) for index, value in enumerate(values, start=1)]


def complete(number, value, along_the_way):
    return Trial(number, {}, [SeedResult(0, "finished", value, along_the_way)])


def test_pure_noise_is_called_better_no_more_often_than_stated():
    config = tiny(sweep__trials=5, sweep__test_seeds=list(range(10, 20)), sweep__space=GAMMA_ONLY)
    noise = np.random.default_rng(0)
    train = scoring(lambda config: noise.normal())
    sweeps, gained_in_tuning, called_better = 160, 0, 0
    for _ in range(sweeps):
        trials = searched(config, train)
        winner = ranked(trials, 1)[0]
        gained_in_tuning += winner.value > trials[0].value
        called_better += retest(config, trials[0], winner, train).verdict.word == "better"
    assert gained_in_tuning > 0.7 * sweeps
    assert called_better <= binom.ppf(0.99, sweeps, ERROR_RATE)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_tpe_closes_in_on_the_best_value(direction):
    config = tiny(sweep__trials=32, sweep__direction=direction, sweep__space=GAMMA_ONLY)
    train = scoring(lambda one: -config.sweep.sign * abs(one.agent.gamma - 0.2))
    trials = searched(config, train)
    assert np.median([abs(trial.value) for trial in trials[16:]]) < 0.15
    winner = ranked(trials, config.sweep.sign)[0]
    assert retest(config, trials[0], winner, train).verdict.word == "better"


def test_ties_go_to_the_sooner_learner_and_then_the_lower_number():
    late, soon = curve(10, 500), curve(400, 500)
    trials = [Trial(0, {}), *map(complete, (1, 2, 3, 4), (500, 500, 500, 499), [late, *[soon] * 3])]
    assert [trial.number for trial in ranked(trials, 1)] == [2, 3, 1, 4, 0]


def test_only_a_trial_that_has_had_its_chance_is_pruned():
    earlier = [complete(number, 9, curve(*[9] * 8)) for number in range(4)]
    bar, flat = bar_from(earlier), curve(*[1] * 8)

    def verdict(*curves, known_until=math.inf, **changes):
        return hopeless_at(tiny(**changes), bar, curves, known_until)

    assert bar_from(earlier[:3]) == []
    assert verdict(flat, flat, agent__epsilon__fraction=0.1) == 160
    assert verdict(flat, flat, agent__epsilon__fraction=0.7) == 240
    assert verdict(flat, flat, agent__epsilon__fraction=0.9) is None
    assert verdict(flat, curve(1, 9, 1, 1, 1, 1, 1, 1)) is None
    assert verdict(flat, flat[:2], known_until=80) is None
    assert verdict(flat, flat, sweep__direction="minimize") is None


def test_a_pruned_trial_stops_playing(monkeypatch):
    import picks

    step, played = picks.Picks.step, []
    monkeypatch.setattr(picks.Picks, "step", lambda *both: played.append(1) or step(*both))
    pieces = [Piece(1, trial_config(tiny(), {}, [1, 2]))]
    task = Task(pieces=pieces, bar=[99] * 100, share_of_memory=1, fingerprint={}, checkpoints=None)
    assert [seed.status for seed in perform(task)[0]] == ["pruned", "pruned"]
    assert len(played) == 2 * (160 + 4 * 15)


def test_work_is_shared_evenly():
    def seeds_by_worker(trials, seeds, workers, keep_whole):
        configs = dict.fromkeys(range(trials), trial_config(tiny(), {}, list(range(seeds))))
        shares = split(configs, workers, keep_whole)
        return [[len(piece.config.train.seeds) for piece in share] for share in shares]

    assert seeds_by_worker(4, 3, 2, True) == [[3, 3], [3, 3]]
    assert seeds_by_worker(3, 2, 2, False) == [[2, 1], [1, 2]]
    assert seeds_by_worker(1, 10, 2, False) == [[5], [5]]
    assert seeds_by_worker(2, 3, 8, True) == [[3], [3]]
