import statistics
import subprocess
import sys

import pytest

from qsweep import UserError, load_config
from qsweep.pipeline.config.load import preset_summaries
from qsweep.pipeline.sweep.points import Points, trial_config
from tests.sweep.tiny import Scored, searched


def with_space(space, **settings):
    return load_config(
        preset="maze", overrides={"sweep": {"space": space, "sampler": "random", **settings}}
    )


def proposals(config, count):
    return [trial.point for trial in searched(config, Scored(config, lambda *_: 0)).trials[1:count]]


@pytest.mark.parametrize(
    ("key", "entry", "message"),
    [
        ("agent.gama", {"low": 0, "high": 1}, r"Did you mean agent.gamma\?$"),
        ("agent.gamma", {"low": 0.5, "high": 1.5}, "at least 0 and at most 1"),
        ("agent.gamma", {"low": 0.5, "high": 1}, "high below 1, or log: false"),
        ("agent.gamma", {"low": 0.9, "high": 0.5}, "below high"),
        ("agent.gamma", {"low": 0.9}, "needs low and high"),
        ("agent.gamma", [0.9, 0.99], "or choices"),
        ("agent.gamma", {"low": 0.1, "high": 0.9, "step": 0.3}, "divides"),
        ("agent.gamma", {"low": float("nan"), "high": 0.9}, "numbers|finite"),
        ("agent.epsilon", {"choices": [1]}, "is a section"),
        ("agent.epsilon.end", {"low": 0, "high": 1, "log": True}, "low above 0"),
        ("agent.n_step", {"low": 1, "high": 2.5}, "integer"),
        ("agent.n_step", {"low": 1, "high": 2, "step": 0.5}, "whole number"),
        ("agent.loss", {"choices": ["mae"]}, "'huber' or 'mse'"),
        ("agent.loss", {"choices": []}, "one or more"),
        ("agent.loss", {"choices": ["mse", "mse"]}, "twice"),
        ("agent.double", {"low": 0, "high": 1}, "needs choices"),
        ("model.hidden", {"choices": [64, 128]}, "must be a list"),
        ("agent.gamma", "auto", "needs low and high"),
        ("train.seeds", {"choices": [[1]]}, "cannot be swept"),
        ("evaluate.episodes", {"low": 1, "high": 9}, "cannot be swept"),
    ],
)
def test_a_wrong_entry_is_refused_as_the_params_load(key, entry, message):
    with pytest.raises(UserError, match=message):
        with_space({key: entry})


def test_checking_the_space_imports_no_heavy_library():
    code = (
        "import sys, qsweep; qsweep.load_config(preset='cartpole');"
        "assert not {'numpy', 'torch', 'optuna'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_override_changes_one_entry_of_the_default_space():
    overrides = ["sweep.space.agent.gamma.low=0.6", "sweep.space.agent.epsilon.end=null"]
    overrides += ["sweep.space.train.total_steps.low=100", "sweep.space.train.total_steps.high=900"]
    space = Points(load_config(preset="maze", overrides=overrides)).space
    assert (space["agent.gamma"].low, space["train.total_steps"].high, len(space)) == (0.6, 900, 8)


@pytest.mark.parametrize("preset", preset_summaries())
def test_the_default_space_suits_every_preset(preset):
    config = load_config(preset=preset)
    points = Points(config)
    points.check("tpe")
    assert trial_config(config, points.start()) == config
    for point in proposals(config, 8):
        epsilon = trial_config(config, point).agent.epsilon
        decays = epsilon.schedule != "constant" and not config.train.is_offline
        if preset in ("atari-100k", "few-steps"):
            assert "train.total_steps" not in config.sweep.space
            continue
        assert ("agent.epsilon.fraction" in point) == decays
        assert ("agent.epsilon.end" in point) == (decays and not epsilon.actor_ends)
        assert epsilon.steps is None or not decays


def test_each_kind_of_key_is_drawn_on_its_own_scale():
    space = {
        "agent.gamma": {"low": 0.9, "high": 0.999},
        "agent.n_step": {"low": 1, "high": 9, "step": 4},
        "agent.epsilon.start": {"low": 0, "high": 1},
        "env.kwargs.size": {"low": 2, "high": 3},
        "model.hidden": {"choices": [[8], [4, 4]]},
    }
    drawn = proposals(with_space(space, trials=200), 200)
    assert 0.985 < statistics.median(point["agent.gamma"] for point in drawn) < 0.993
    assert {point["agent.n_step"] for point in drawn} == {1, 5, 9}
    assert len({point["agent.epsilon.start"] for point in drawn}) > 100
    assert {point["env.kwargs.size"] for point in drawn} == {2, 3}
    assert {tuple(point["model.hidden"]) for point in drawn} == {(8,), (4, 4)}


def test_the_grid_tries_each_distinct_point_once():
    space = {
        "agent.epsilon.end": {"low": 0.1, "high": 0.3, "step": 0.1},
        "agent.epsilon.schedule": {"choices": ["linear", "constant"]},
    }
    grid = [tuple(point.values()) for point in Points(with_space(space)).grid()]
    assert grid == [("linear", 0.3), ("linear", 0.1), ("linear", 0.2), ("constant",)]
