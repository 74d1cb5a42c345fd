"""The steps of periodic evaluations, on episodes whose lengths are known."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import qsweep
from qsweep.pipeline.config.load import config_from
from qsweep.pipeline.task.evaluation_plan import plan_evaluations
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.trainer import Trainer
from tests.helpers import interrupted, read_json, rows, tiny
from tests.training.runs import HUNT, short_config, train

AUTO = {"train.eval_every_steps": "auto", "train.eval_episodes": "auto"}


class Lasts(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, steps):
        self.length = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps / self.length]), 1.0, self.steps == self.length, False, {}


def lasting(steps, limit, total, changes=None):
    own = {"env.id": f"{__name__}:Lasts", "env.kwargs.steps": steps, "train.seeds": [0]}
    own |= {"evaluate.max_episode_steps": limit, "train.total_steps": total}
    return tiny(changes=own | AUTO | (changes or {}))


def evaluations(curve):
    """The step, the episodes and the steps of each evaluation."""
    names = ("step", "evaluation_episodes", "evaluation_steps")
    return [tuple(int(row[name]) for name in names) for row in curve if row.get("eval_return")]


@pytest.mark.parametrize(
    ("steps", "limit", "total", "period", "share"),
    [
        (500, 500, 200_000, 20_000, 6666),
        (10_000, 10_000, 200_000, 40_000, 13_333),
        (10_000, None, 200_000, 80_000, 22_222),
        (20, 10**6, 200_000, 20_000, 6666),
        (20, 10**6, 600, 20_000, 200),
        (1000, 1000, 3000, 20_000, 1000),
        (1000, 1000, 2000, 0, np.inf),
    ],
)
def test_long_episodes_are_evaluated_less_often(steps, limit, total, period, share):
    plan = plan_evaluations(make_task(lasting(steps, limit, total)))
    assert (plan.period, plan.share) == (period, share)


@pytest.mark.parametrize(
    ("steps", "limit", "changes", "expected"),
    [
        (50, 50, {}, [(600, 4, 200)]),
        (10, 50, {}, [(600, 10, 100)]),
        (30, 100, {}, [(600, 4, 120)]),
        (250, 250, {}, []),
        (40, 40, {"train.eval_every_steps": 200}, [(200, 1, 40), (400, 2, 80), (600, 2, 80)]),
        (5, 500, {"train.eval_every_steps": 300}, [(300, 10, 50), (600, 10, 50)]),
        (150, 150, {"train.eval_every_steps": 300}, [(300, 1, 150), (600, 1, 150)]),
        (250, 250, {"train.eval_episodes": 2}, [(600, 2, 500)]),
        (50, 50, {"train.total_steps": None, "train.total_episodes": 8}, [(400, 2, 100)]),
        (
            50,
            50,
            {"train.total_steps": None, "train.total_episodes": 1, "env.num_envs": 1},
            [(50, 1, 16)],
        ),
    ],
)
def test_whole_episodes_fill_a_third_unless_the_params_ask_for_more(
    steps, limit, changes, expected
):
    assert evaluations(train(lasting(steps, limit, 600, changes)).curve) == expected


STEPS_TAKEN = []


class Counted(Lasts):
    def step(self, action):
        STEPS_TAKEN.append(1)
        return super().step(action)


def counted_vector(num_envs, steps):
    return gymnasium.vector.SyncVectorEnv([lambda: Counted(steps)] * num_envs)


@pytest.mark.usefixtures("unisolated")
def test_a_vectors_idle_environments_count_against_the_third():
    task = make_task(lasting(80, 80, 600, {"env.id": f"{__name__}:counted_vector"}))
    trainer = Trainer(task, seed=0)
    STEPS_TAKEN.clear()
    list(trainer.run())
    assert evaluations(trainer.curve) == [(600, 2, 160)]
    assert len(STEPS_TAKEN) == 600 + 160


def test_the_evaluation_after_offline_updates_gets_its_share():
    Path("log.csv").write_text(
        "episode,action,reward,terminated,observation_0\n0,0,1,0,0\n0,1,1,1,1\n"
    )
    config = lasting(50, 50, 600, {"train.logs": ["log.csv"], "train.offline_updates": 4})
    assert evaluations(train(config).curve) == [(0, 2, 100), (600, 2, 100)]


def test_a_far_limit_leaves_a_library_environment_its_curve():
    far = {"env.kwargs.max_episode_steps": 10**6, "evaluate.max_episode_steps": None}
    plan = plan_evaluations(make_task(tiny(changes=far | AUTO | {"train.total_steps": 200_000})))
    assert (plan.period, plan.share) == (20_000, 6666)


def test_all_teams_share_the_third_and_the_weights_stay():
    game = HUNT | {"env.teams": {"predator": "learned", "prey": "learned"}}
    game |= {"train.total_steps": 300}
    evaluated = train(short_config(game | AUTO))
    ((step, _, steps),) = evaluations(evaluated.curve)
    assert step == 300 and 50 < steps <= 100
    assert evaluated.policy == train(short_config(game)).policy


@pytest.mark.slow
def test_a_resumed_run_spends_what_an_unbroken_one_does():
    cheap = {"env.num_envs": 32, "agent.updates_per_step": 0.001, "train.log_every_steps": 20_000}
    config = lasting(3000, 3000, 60_000, cheap)
    whole = qsweep.train(config, "whole")
    assert evaluations(rows(whole.curves)) == [(step, 2, 6000) for step in (20_000, 40_000, 60_000)]
    assert read_json("whole/train/summary.json")["env_steps"]["evaluations"] == 18_000
    interrupted(config, at_step=32_000)
    assert qsweep.train(config).curves.read_text() == whole.curves.read_text()


@pytest.mark.slow
def test_a_run_without_room_for_an_evaluation_says_so_and_is_scored(caplog):
    caplog.set_level("INFO", "qsweep")
    config = lasting(250, 250, 600, {"evaluate.episodes": 1})
    qsweep.train(config)
    assert "no periodic evaluations" in caplog.text
    assert qsweep.evaluate(config).iqm["return"].value == 250
    assert Path("outputs/evaluate/report.html").exists()


def test_older_params_evaluate_as_they_did():
    old = config_from("format_version: 4\ntrain: {eval_every_steps: 500}", "old").train
    assert (old.eval_every_steps, old.eval_episodes) == (500, 10)
    assert config_from("format_version: 4", "old").train.eval_every_steps == 20_000
    assert config_from("format_version: 5", "new").train.eval_episodes == "auto"
