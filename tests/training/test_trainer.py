"""What the loop stores, reports and scores."""

from pathlib import Path

import numpy as np
import pytest

from qsweep.envs.adapters.sequential import SequentialVectorEnv
from qsweep.errors import QsweepError
from qsweep.models.replay.returns import ReturnRule
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.resume.run_job import run_job
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.job import Job
from tests.training.runs import HUNT, SWITCHES, bits, short_config, train, trainer_of
from tests.training.toys import toy


@pytest.mark.parametrize("n_step", [1, 4])
def test_no_stored_transition_spans_a_reset(n_step):
    values = {"env.id": toy("Counter"), "agent.n_step": n_step, "agent.gamma": 0.5}
    with trainer_of(values | {"agent.replay_steps": 100}) as trainer:
        list(trainer.run())
    replay = trainer.agents["agent"].replay
    rule = ReturnRule(0.5, n_step)
    before, _, total, discount, after, *_ = replay.batch(np.arange(60), rule)  # Those are over.
    np.testing.assert_array_equal(after[..., 0], before[..., 0])
    last_seen = replay.batch(np.arange(100), rule).next_observation
    length = np.vectorize(lambda tag: last_seen[last_seen[:, 0] == tag, 1].max())(before[..., 0])
    steps = np.minimum(n_step, length - before[..., 1])
    terminated = (after[..., 1] == length) & (length % 2 == 0)
    np.testing.assert_array_equal(after[..., 1] - before[..., 1], steps)
    np.testing.assert_array_equal(total, 2 - 2 * 0.5**steps)
    np.testing.assert_array_equal(discount, np.where(terminated, 0, 0.5**steps))
    assert set(length.ravel()) == {1, 2, 3, 4, 5, 6}


def test_curves_report_raw_whole_episodes():
    values = {"env.id": toy("Counter"), "agent.reward_scale": 0.1}
    record = train(short_config(values))
    assert [row["step"] for row in record.curve] == [32, 60, 92, 100]
    for actor in range(4):
        own = [row for row in record.episodes if row["actor"] == actor]
        assert [row["actor_step"] for row in own] == np.cumsum([r["return"] for r in own]).tolist()
    second = [row["return"] for row in record.episodes if 32 < row["step"] <= 60]
    assert record.curve[1]["return"] == pytest.approx(np.mean(second))
    assert record.curve[-1]["episodes"] == len(record.episodes)


@pytest.mark.parametrize("switch", ["plain", "rainbow", "actors", "both teams", "qmix"])
def test_evaluation_never_disturbs_training(switch):
    quiet = train(short_config(SWITCHES[switch]))
    watched = train(short_config(SWITCHES[switch] | {"train.eval_every_steps": 30}))
    assert all("eval_return" in row for row in watched.curve)
    watched.curve = [
        {name: value for name, value in row.items() if not name.startswith("eval")}
        for row in watched.curve
    ]
    assert bits(watched) == bits(quiet)


@pytest.mark.parametrize("episodes", [5, 37])
def test_evaluation_plays_each_numbered_episode_out_and_reports_the_cap(episodes):
    values = {"env.kwargs": {"longest": 20}, "evaluate.episodes": episodes}
    config = short_config({"env.id": toy("Counter")} | values)
    metrics = final_metrics(make_task(config), train(config).policy)
    lengths = 1 + np.arange(episodes) % 20
    np.testing.assert_array_equal(metrics["return"], np.minimum(lengths, 12))
    np.testing.assert_array_equal(metrics["length"], np.minimum(lengths, 12))
    np.testing.assert_array_equal(metrics["capped"], (lengths > 12) | (lengths % 2 == 1))


@pytest.mark.usefixtures("unisolated")
def test_training_never_sees_an_evaluated_episode(monkeypatch):
    config = short_config({"env.id": toy("Counter"), "train.eval_every_steps": 1000})
    task, seeds, reset = make_task(config), [], SequentialVectorEnv.reset
    monkeypatch.setattr(
        SequentialVectorEnv, "reset", lambda *call: seeds.extend(call[2].tolist()) or reset(*call)
    )
    *_, record = run_job(Job(task, seed=0))
    final_metrics(task, record.policy)
    assert len(set(seeds)) == len(seeds) == len(record.episodes) + 4 + 2 + 20


def test_evaluation_has_no_noise():
    values = {"model.noisy": True, "model.noisy_sigma": 100, "agent.learning_rate": 1e-30}
    values |= {"train.eval_every_steps": 30, "evaluate.max_episode_steps": 100}
    loud, faint = (train(short_config(values | own)) for own in ({}, {"model.noisy_sigma": 1e-9}))
    assert loud.episodes != faint.episodes
    assert len({row["eval_return"] for row in loud.curve + faint.curve}) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raises", "failed: RuntimeError.*the belt snapped"),
        ("observation", "returned NaN or infinity in an observation"),
        ("reward", "returned NaN or infinity in a reward"),
    ],
)
def test_a_failing_environment_is_named_as_the_cause(fault, cause):
    with pytest.raises(QsweepError, match=f"The environment .*Counter {cause}"):
        train(short_config({"env.id": toy("Counter"), "env.kwargs": {"fault": fault}}))


def test_seeds_differ():
    assert bits(train(short_config(), 0)) != bits(train(short_config(), 1))


def test_an_opponent_from_a_policy_file_plays():
    prey = train(short_config(HUNT | {"env.teams": {"prey": "learned"}}))
    Path("prey.safetensors").write_bytes(prey.policy)
    against = train(short_config(HUNT | {"env.teams": {"prey": "prey.safetensors"}}))
    assert against.not_portable == []
    assert bits(against) != bits(train(short_config(HUNT)))


@pytest.mark.parametrize("backend", ["kernels", "torch"])
@pytest.mark.parametrize("switch", SWITCHES)
def test_a_run_that_overflows_ends_as_diverged(switch, backend):
    wild = {"agent.learning_rate": 1e38, "agent.optimizer": "sgd", "agent.max_grad_norm": None}
    wild |= {"agent.loss": "mse", "model.layer_norm": False}
    result = train(short_config(SWITCHES[switch] | wild | {"train.backend": backend}))
    assert (result.status, result.policy) == ("diverged", None)
    assert all(np.isfinite(list(row.values())).all() for row in result.curve)


def test_an_episode_budget_ends_a_run():
    values = {"train.total_steps": None, "train.total_episodes": 9, "env.num_envs": 2}
    result = train(short_config(values | {"agent.learning_rate_decay": "linear"}))
    assert result.curve[-1]["episodes"] in (9, 10)
    assert (result.status, result.curve[-1]["learning_rate"]) == ("finished", 0)
