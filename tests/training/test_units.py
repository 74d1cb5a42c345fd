"""The defaults learn a task in whatever units it comes, and show Q-values in those units."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import qsweep
from qsweep.envs.spaces import measured_spans
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.task.streams import Streams
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.builders import make_agent
from tests.training.runs import SWITCHES, short_config, train, trainer_of, weights_of
from tests.training.units import task


def defaults(name, kwargs=None, more=None):
    values = {"env.id": task(name), "env.kwargs": kwargs or {}, "train.total_steps": 6000}
    values |= {"train.eval_every_steps": 0, "tracking.enabled": False}
    return with_values(qsweep.Config(), values | (more or {}))


def policy_of(result):
    Path("policy.safetensors").write_bytes(result.policy)
    return qsweep.load_policy("policy.safetensors")


@pytest.mark.parametrize(
    ("kwargs", "more", "best"),
    [
        ({}, {}, 10),
        ({"pay": 1e-5}, {}, 1e-4),
        ({"offset": 1.7e9, "dtype": "float64"}, {}, 10),
        ({"pay": 20, "wage": 20}, {"model.distribution": "c51"}, 400),
    ],
    ids=["beside a balance", "tiny rewards", "on a timestamp", "c51"],
)
def test_the_best_score_is_reached(kwargs, more, best):
    config = defaults("Sign", kwargs, more)
    returns = final_metrics(make_task(config), train(config).policy)["return"]
    assert returns.mean() == pytest.approx(best)


def test_the_loss_learns_means():
    q_values = policy_of(train(defaults("Lottery"))).q_values([1, 1e5, 42])
    assert q_values == pytest.approx([2, 20], abs=3)


@pytest.mark.parametrize("late", [(1e5, 1), (1, 1e5)], ids=["values", "rewards"])
def test_sizes_that_first_appear_late_are_learned(late):
    more = {"env.num_envs": 8, "agent.gamma": 0, "agent.replay_steps": 2000}
    result = train(defaults("Sign", {"late": list(late)}, more | {"train.total_steps": 8000}))
    q_values = [policy_of(result).q_values([side * late[0], 1e5, 42]) for side in (-1, 1)]
    np.testing.assert_allclose(np.divide(q_values, late[1]), np.eye(2), atol=0.1)


@pytest.mark.parametrize(
    "switch",
    [
        "defaults",
        "rainbow",
        "quantile",
        "pqn",
        "actors",
        "heads",
        "gru with iqn",
        "gru without replay",
    ],
)
def test_other_units_give_the_same_weights_and_q_values_in_those_units(switch):
    """A power of two changes no rounding, so the bits must agree."""
    own = SWITCHES[switch] | {"env.id": task("cartpole")}
    plain, other = (
        train(short_config(own | {"env.kwargs": kwargs}))
        for kwargs in ({}, {"values": 2.0**-20, "rewards": 2**30})
    )
    for name, array in weights_of(plain).items():
        assert "scaling" in name or np.array_equal(array, weights_of(other)[name]), name
    assert other.curve[-1]["max_q"] == plain.curve[-1]["max_q"] * 2**30
    seen = np.float32([0.1, 0.2, -0.1, 0.3])
    expected = policy_of(plain).q_values(seen) * 2**30
    np.testing.assert_array_equal(policy_of(other).q_values(seen * 2**-20), expected)


def test_images_and_one_hot_parts_are_not_measurements():
    space = spaces.Dict(
        a=spaces.Discrete(3),
        b=spaces.Box(0, 9, (2,)),
        c=spaces.Box(0, 255, (20, 20), np.uint8),
        d=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 255, (4,), np.uint8)]),
        prices=spaces.Box(0, 1e5, (20, 20)),
    )
    assert measured_spans(space) == ((3, 5), (407, 411), (411, 811))
    assert measured_spans(space, images=["prices"]) == ((3, 5), (407, 411))


def test_clipped_rewards_are_not_scaled():
    clipped = {"agent.clip_rewards": True, "model.distribution": "c51"}
    auto, fixed = (train(short_config(clipped | {"agent.reward_scale": x})) for x in ("auto", 1))
    assert auto.policy == fixed.policy


def test_a_warm_start_inherits_the_statistics_and_needs_the_same_choice_of_them():
    result = train(short_config())
    Path("start.safetensors").write_bytes(result.policy)
    warm = {"train.warm_start": "start.safetensors"}
    for name, array in (
        make_agent(make_task(short_config(warm)), "agent", 0, Streams(0)).network.weights().items()
    ):
        np.testing.assert_array_equal(array, weights_of(result)[f"agent/{name}"])
    assert weights_of(train(short_config(warm)))["agent/scaling.observations.samples"] == 200
    for key, value in {"env.scale_observations": False, "agent.reward_scale": 1}.items():
        with pytest.raises(qsweep.UserError, match=f"was trained with {key}: auto"):
            train(short_config(warm | {key: value}))


@pytest.mark.parametrize(
    ("values", "holds"),
    [
        ({}, True),
        ({"agent.epsilon.max_hold": 1}, False),
        ({"model.noisy": True}, False),
        ({"model.noisy": True, "agent.epsilon.max_hold": 9}, True),
        ({"env.id": "pettingzoo.classic.tictactoe_v3:env"}, False),
    ],
    ids=str,
)
def test_actions_are_held_by_default_except_with_turns_or_noise(values, holds):
    with trainer_of(values) as trainer:
        (explorer,) = trainer.collector.explorers.values()
        assert any(explorer.get_state()["holds"][:, 1].any() for _ in trainer.run()) == holds


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"agent.warmup_steps": 50_000}, "agent.warmup_steps is 50,000"),
        ({"agent.updates_per_step": 1e-4}, "agent.updates_per_step"),
        ({"agent.learner": "online", "agent.online.rollout_steps": 500}, "rollout_steps"),
        ({"model.recurrent": "gru", "agent.burn_in": 200}, "a first sequence"),
        ({"train.total_steps": None, "train.total_episodes": 5}, "agent.warmup_steps is 1,000"),
    ],
)
def test_a_budget_without_an_update_is_refused(values, cause):
    with pytest.raises(qsweep.UserError, match=f"before the first update, since .*{cause}"):
        qsweep.train(defaults("Sign", more=values))
    assert not Path("outputs/train/summary.json").exists()
