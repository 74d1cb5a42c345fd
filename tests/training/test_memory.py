"""Recurrent agents learn to remember, and their memory goes wherever their policy does."""

import numpy as np
import pytest

import qsweep
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.evaluation.players import load_network
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.rendering import rollouts
from qsweep.pipeline.task.task import make_task
from tests.training.runs import train
from tests.training.toys import Cue, toy

CUE = {"env.id": toy("Cue"), "model.recurrent": "gru", "train.eval_every_steps": 0}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """With the default params, but for a sixteenth of their budget."""
    config = with_values(Config(), CUE | {"train.total_steps": 6000, "evaluate.episodes": 70})
    path = tmp_path_factory.mktemp("cue") / "policy.safetensors"
    path.write_bytes(train(config).policy)
    return make_task(config), path


def test_one_key_is_enough_to_hold_a_cue_for_six_steps(trained):
    assert final_metrics(*trained)["return"].tolist() == [1] * 70


def test_it_also_learns_without_replay():
    online = {"agent.learner": "online", "agent.target": "none", "agent.learning_rate": 0.003}
    more = {"agent.online.rollout_steps": 14, "agent.online.trace_lambda": 0.9, "env.num_envs": 16}
    config = with_values(Config(), CUE | online | more | {"train.total_steps": 20_000})
    assert final_metrics(make_task(config), train(config).policy)["return"].min() == 1


def play(policy, seed):
    """The Q-values of each step, and the last reward."""
    env, values = Cue(), []
    observation, _ = env.reset(seed=seed)
    policy.reset()
    for _ in range(7):
        values.append(policy.q_values(observation))
        observation, reward, *_ = env.step(policy.act(observation))
    return np.array(values), reward


def test_a_policy_remembers_until_it_is_reset(trained):
    policy = qsweep.load_policy(trained[1])
    episodes = [play(policy, seed) for seed in (0, 1, 2, 3, 0)]
    assert [reward for _, reward in episodes] == [1] * 5
    assert {values[-1].argmax() for values, _ in episodes} == {0, 1}
    np.testing.assert_array_equal(episodes[0][0], episodes[-1][0])


def test_a_batch_needs_its_memory(trained):
    policy, seen = qsweep.load_policy(trained[1]), np.eye(3)
    with pytest.raises(qsweep.UserError, match="batch_step"):
        policy.batch_q_values(seen)
    with pytest.raises(qsweep.UserError, match=r"shape \(3, 64\)"):
        policy.batch_step(seen, np.zeros((2, 64)))


def test_a_video_shows_the_q_values_that_were_acted_on(trained, monkeypatch):
    (task, path), (team,) = trained, trained[0].learned
    monkeypatch.setattr(
        rollouts, "compose", lambda image, heading, choices, **_: choices[0].q_values
    )
    shown = list(rollouts.episode_frames(task, team, load_network(path, task, team), 0))
    np.testing.assert_allclose(shown[:7], play(qsweep.load_policy(path), 0)[0], atol=1e-5)
