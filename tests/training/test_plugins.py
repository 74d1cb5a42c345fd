"""A plugin changes what it says that it changes, and inherits all that a built-in part has."""

import numpy as np
import pytest
import safetensors.numpy
import torch

import qsweep
from tests.helpers import interrupted, read_json, tiny
from tests.training.plugins import plugin
from tests.training.runs import HUNT, PQN, short_config, train, trainer_of, weights_of


@pytest.mark.parametrize("learner", [{}, PQN], ids=["replay", "online"])
def test_a_bonus_is_learned_from_and_never_scored(learner):
    """CartPole pays 1 a step, so a bonus of 2 is a scale of 3."""
    paid = train(short_config(learner | plugin("Pays", amount=2) | {"agent.reward_scale": 1}))
    scaled = train(short_config(learner | {"agent.reward_scale": 3}))
    assert (paid.policy, paid.episodes) == (scaled.policy, scaled.episodes)
    assert all(row["return"] == row["length"] for row in paid.episodes)
    assert paid.gradients_by == "kernel"


def test_a_changed_batch_is_what_is_learned_from():
    doubled = train(short_config(plugin("Doubles") | {"agent.reward_scale": 1}))
    scaled = train(short_config({"agent.reward_scale": 2}))
    torch.testing.assert_close(weights_of(doubled), weights_of(scaled), atol=1e-4, rtol=1e-3)
    assert doubled.gradients_by == "autograd"


def test_all_its_state_survives_a_kill_and_none_is_in_the_policy():
    config = tiny(changes=plugin("KeepsEverything"))
    whole = qsweep.train(config, "whole", workers=2)
    interrupted(config, at_step=100)
    resumed = qsweep.train(config)
    assert resumed.policies[0].read_bytes() == whole.policies[0].read_bytes()
    assert resumed.curves.read_bytes() == whole.curves.read_bytes()
    plain = qsweep.train(tiny(), "plain")
    ours, theirs = (safetensors.numpy.load_file(run.policies[0]) for run in (whole, plain))
    assert ours.keys() == theirs.keys()
    assert qsweep.load_policy(whole.policies[0]).act(np.zeros(4)) in (0, 1)
    summary = read_json("whole/train/summary.json")
    assert summary["gradients_by"] == "autograd" and "the plugin" in summary["reason"]


def test_weights_may_be_assigned_as_well_as_changed_in_place():
    first, other = (train(short_config(plugin("Shrinks", in_place=way))) for way in (True, False))
    assert first.policy == other.policy != train(short_config({})).policy


def test_a_module_that_it_adds_to_the_network_is_trained():
    with trainer_of(plugin("KeepsEverything")) as trainer:
        extra = trainer.agents["agent"].network.extra
        before = extra.weight.clone()
        list(trainer.run())
    assert (extra.weight != before).any()


def test_a_reset_draws_new_weights_and_clears_only_their_moments():
    with trainer_of({}) as trainer:
        list(trainer.run())
        learner = trainer.agents["agent"].learner
        before = learner.online.weights()
        learner.reset(learner.online.dense_layers[-1])
    after, moments = learner.online.weights(), learner.optimizer.get_state()["square"]
    last = {"dense.2.weight", "dense.2.bias"}
    assert {name for name in after if (after[name] != before[name]).any()} == last
    assert {name for name, moment in moments.items() if not moment.any()} == last
    assert np.abs(after["dense.2.weight"]).max() <= 1 / 4  # One over the root of its 16 inputs.


@pytest.mark.parametrize("mixer", ["vdn", "qmix"])
def test_a_team_takes_a_term_for_each_agent(mixer):
    assert train(short_config(HUNT | {"agent.mixer": mixer} | plugin("Flawed", flaw=""))).policy


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (plugin("Flawed", flaw="init"), r"Flawed failed: AssertionError.*plugins.py, line \d+"),
        (plugin("Flawed", flaw="state"), "Flawed.file is a StringIO, which a checkpoint cannot"),
        (plugin("Flawed", flaw="reward"), r"reward \(.*plugins.py, line \d+\) must return one num"),
        (plugin("Flawed", flaw="nan"), r"Flawed.reward \(.*\) returns NaN"),
        (plugin("Flawed", flaw="batch"), r"must keep batch.reward \[8\], not \[1\]"),
        (plugin("Flawed", flaw="mean"), r"Flawed.loss \(.*\) must return .* \[8\], not \[\]"),
        (plugin("Flawed", flaw="detached"), "no gradient"),
        (plugin("Flawed", flaw="name"), r"another name than 'loss'.*plugins.py, line \d+"),
        (plugin("Flawed", flaw="callable"), "normalise is a Normaliser, which a checkpoint cannot"),
        (plugin("Flawed", flaw="late"), "plugins.0.head.weight was made during training"),
        (plugin("Flawed", flaw="empty"), r"has no weights to reset.*plugins.py, line \d+"),
        (plugin("Flawed", flaw="hook"), "Set train.backend: torch"),
        (plugin("Flawed", flaw="frozen"), "Set train.backend: torch"),
        (plugin("Flawed", flow=1), r"plugins.py, line \d+\) cannot be called with its kwargs"),
        (plugin("Doubles", weight=1), "unexpected keyword argument 'weight'"),
        (plugin("Misspelt"), "has none of the methods reward, batch, loss, after_update"),
        (plugin("plugin"), "must be a subclass of qsweep.Plugin"),
        ({"agent.plugins.0.kwargs.every": 1}, "plugins"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_reported_with_its_place(changes, message):
    with pytest.raises(qsweep.UserError, match=message):
        qsweep.train(tiny(changes=changes))
