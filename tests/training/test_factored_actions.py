"""Continuous and many-part actions, from training to scores and videos."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import qsweep
from qsweep.objectives import best_action, take_action
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.evaluation.baselines import score_baselines
from qsweep.pipeline.rendering.q_panel import CHOSEN, PANEL_WIDTH, Choice, compose
from qsweep.pipeline.task.task import make_task
from tests.envs.others import Pile
from tests.helpers import CHECKOUT, frames_of, read_json, run_stages, tiny
from tests.training.runs import PQN, TANKS, bits, short_config, train, weights_of
from tests.training.toys import toy

LEARNS = {"train.total_steps": 4000, "train.seeds": [0], "model.hidden": [32]}
LEARNS |= {"agent.batch_size": 64, "agent.learning_rate": 0.01, "train.eval_every_steps": 0}


class Aim(gymnasium.Env):
    """One step, which costs the distance from a point that lies between the bins."""

    observation_space, action_space = spaces.Discrete(1), spaces.Box(-1, 1, (3,), np.float64)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -np.abs(action - 0.4).sum(), True, False, {}


class PileWithTaunts(Pile):
    """The second part of a move has no effect."""

    spaces = spaces.Discrete(6), spaces.MultiDiscrete([2, 40])

    def observe(self, agent):
        self.infos[agent] = {"action_mask": ([1, int(self.left > 1)], [1] * 40)}
        return self.left

    def step(self, action):
        super().step(action[0])


def exact_aim(observation):
    return [0.4, 0.4, 0.4]


def wild_aim(observation):
    return [0.4, 0.4, 4]


def own_td(online, target, batch):
    next_q = target(batch.next_observation)
    future = take_action(next_q, best_action(online, next_q, batch.next_mask))
    q = take_action(online(batch.observation), batch.action)
    return (q - batch.reward - batch.discount * future).square()


@pytest.mark.parametrize("learner", [{}, PQN | {"train.total_steps": 8000}])
def test_each_part_learns_its_share_of_one_reward(learner):
    config = tiny("general", LEARNS | learner | {"env.id": toy("Lock")})
    policy = qsweep.load_policy(qsweep.train(config).policies[0])
    codes = np.array([*np.ndindex(5, 5, 3)]) + np.array([1, 0, 0])
    found = policy.predict(codes)
    assert found["q_values"].shape == (75, 5 + 5 + 3)
    np.testing.assert_array_equal(found["actions"], codes)
    assert read_json("outputs/train/summary.json")["gradients_by"] == "kernel"


def test_self_play_learns_a_factored_move():
    own = {"env.id": f"{__name__}:PileWithTaunts", "agent.epsilon.end": 0.5}
    policy = qsweep.load_policy(qsweep.train(tiny("general", LEARNS | own)).policies[0])
    assert [policy.act(left, ([1, 1], [1] * 40))[0] for left in (2, 4, 5)] == [1, 0, 1]


def test_a_users_objective_can_rebuild_the_built_in_one():
    built_in, own = (
        weights_of(train(short_config(TANKS | {"agent.optimizer": "sgd"} | more)))
        for more in ({}, {"agent.objective": f"{__name__}:own_td"})
    )
    for name, array in built_in.items():
        np.testing.assert_allclose(own[name], array, atol=1e-5)


@pytest.mark.parametrize(
    "values",
    [
        {"agent.exploration": "boltzmann:exploration"},
        {"agent.plugins": ["next_observation:NextObservation"]},
        {"agent.plugins": ["count_bonus:CountBonus"]},
    ],
)
def test_the_examples_run_unchanged_and_have_an_effect(monkeypatch, values):
    monkeypatch.syspath_prepend(CHECKOUT / "examples")
    plain, changed = (train(short_config(TANKS | more)) for more in ({}, values))
    assert changed.status == "finished" and changed.policy != plain.policy


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.distribution", "c51"),
        ("agent.munchausen.enabled", True),
        ("agent.algorithm", "expected_sarsa"),
    ],
)
def test_what_needs_whole_actions_is_refused_with_a_way_out_that_works(key, value):
    config = short_config(TANKS | {key: value, "agent.n_step": 1})
    with pytest.raises(qsweep.UserError, match=rf"{key}.*set env.max_joint_actions: 300"):
        make_task(config)
    assert train(with_values(config, {"env.max_joint_actions": 300})).status == "finished"


@pytest.mark.parametrize("max_joint", [1, 1000])
def test_a_rule_is_scored_between_the_bins(max_joint):
    own = {"env.id": f"{__name__}:Aim", "env.max_joint_actions": max_joint}
    config = tiny("general", own | {"evaluate.baselines": {"rule": f"{__name__}:exact_aim"}})
    assert score_baselines(make_task(config), [0])["rule"].scores() == {0: 0}
    with pytest.raises(qsweep.UserError, match="outside its bounds"):
        wild = with_values(config, {"evaluate.baselines.rule": f"{__name__}:wild_aim"})
        score_baselines(make_task(wild), [0])


def test_the_constant_baseline_holds_every_part_at_one_level():
    constant = score_baselines(make_task(tiny("general", {"env.id": f"{__name__}:Aim"})), [0])
    assert constant["constant"].action == "0.5,0.5,0.5"
    assert constant["constant"].scores()[0] == pytest.approx(-0.3)


def test_every_stage_runs_and_the_bins_are_those_that_were_trained(caplog):
    config = tiny("general", TANKS | {"env.action_bins": 3, "train.seeds": [0]})
    out = run_stages(config)
    (team,) = read_json(out / "environment/environment.json")["teams"].values()
    assert team["action_branches"] == [2, 2, 3, 3, 3]
    assert len(frames_of(next((out / "rollouts").glob("*.mp4")))) == 8
    score = read_json(out / "evaluate/metrics.json")["return"]["iqm"]
    again = qsweep.evaluate(with_values(config, {"env.action_bins": 9}), out)
    assert again.iqm["return"].value == score and "env.action_bins 3, not 9" in caplog.text


def test_the_bins_can_be_swept_only_where_there_is_a_box():
    search = {"space": {"env.action_bins": {"choices": [2, 7]}}, "sampler": "grid"}
    search |= {"seeds": [100], "test_seeds": [200]}
    config = tiny("general", LEARNS | {"env.id": f"{__name__}:Aim", "sweep": search})
    qsweep.sweep(with_values(config, {"train.total_steps": 1000}), workers=1)
    assert qsweep.load_config("outputs/sweep/best.yaml").env.action_bins == 7
    with pytest.raises(qsweep.UserError, match="read only with a Box"):
        qsweep.sweep(with_values(config, {"env.id": toy("Lock")}), "other", workers=1)


def test_the_panel_marks_a_value_of_each_of_many_parts():
    choices = [Choice("part", "abcde", np.arange(5.0), np.ones(5, bool), 4)] * 17
    frame = compose(None, ["task"], choices, may_widen=True)
    is_marked = (frame == tuple(bytes.fromhex(CHOSEN[1:]))).all(2)[
        :, PANEL_WIDTH // 2 :: PANEL_WIDTH
    ]
    assert (is_marked[1:] & ~is_marked[:-1]).sum() == 17


@pytest.mark.parametrize(("values", "distribution"), [({}, "c51"), (TANKS, "none")])
def test_an_automatic_distribution_is_c51_unless_the_action_is_factored(values, distribution):
    automatic, named = (
        train(short_config(values | {"model.distribution": name}))
        for name in ("auto", distribution)
    )
    assert bits(automatic) == bits(named)
