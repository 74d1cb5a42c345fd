"""Instances that are used again, against the scores of new ones."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import qsweep
from qsweep.pipeline.evaluation.players import fixed_player
from qsweep.pipeline.evaluation.scoring import score
from qsweep.pipeline.task.env_pool import EnvPool
from qsweep.pipeline.task.task import make_task
from tests.helpers import interrupted, read_json, tiny

SLOW = """
import threading, time
import gymnasium
import numpy as np

WINS = [0]

class Slow(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, keeps=""):
        time.sleep(0.03)
        with open("made", "a") as file:
            file.write(".")
        self.keeps = keeps
        self.wins = WINS if keeps == "in its module" else [0]
        self.lock = threading.Lock() if keeps == "a lock" else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        if options and self.keeps == "an option":
            self.wins[0] += options["bonus"]
        if self.keeps == "its first seed" and not self.wins[0]:
            self.wins[0] = 1 + (seed > 2)
        # The checks play only the first seeds, so none of them sees this state change.
        self.counts = self.keeps.startswith("in its") and seed > 200
        return np.float32([self.np_random.integers(9)]), {}

    def step(self, action):
        self.steps += 1
        self.wins[0] += self.counts
        reward = action * np.random.rand() + self.wins[0]
        return np.float32([self.np_random.integers(9)]), reward, self.steps == 5, False, {}

def rule(observation):
    return int(observation[0] > 4 or np.random.rand() < 0.5)

def meddles(observation):
    WINS.append(0)
    return len(WINS) % 2
"""
SCORES = ("train/curves.csv", "evaluate/episodes.csv", "evaluate/baselines.csv")


@pytest.fixture(autouse=True)
def slow(tmp_path, monkeypatch):
    Path("slow.py").write_text(SLOW)
    monkeypatch.syspath_prepend(tmp_path)


def config_of(keeps="", changes=None):
    own = {"env.id": "slow:Slow", "env.kwargs.keeps": keeps, "env.num_envs": 2}
    own |= {"train.seeds": [1, 2], "train.eval_episodes": 4, "evaluate.episodes": 4}
    own |= {"evaluate.baselines": {"rule": "slow:rule"}, "render.episodes": 0}
    return tiny(changes=own | (changes or {}))


def made_by(stage, config, out):
    Path("made").write_text("")
    stage(config, out)
    return len(Path("made").read_text())


def run(config, out):
    """The instances that `train` and `evaluate` make, and all their scores and counts."""
    made = [made_by(stage, config, out) for stage in (qsweep.train, qsweep.evaluate)]
    scores = [Path(out, file).read_text() for file in SCORES]
    return made, [*scores, read_json(f"{out}/evaluate/metrics.json")]


def without_reuse(config, monkeypatch):
    monkeypatch.setattr("qsweep.pipeline.task.task.play_twice", _never_reusable)
    return run(config, "new")


def _never_reusable(may_reuse, env):
    from qsweep.pipeline.task.env_state import play_twice

    return play_twice(False, env)


@pytest.mark.slow
def test_independent_episodes_share_their_instances(monkeypatch):
    (training, scoring), scores = run(config_of(), "reused")
    (new_training, new_scoring), new_scores = without_reuse(config_of(), monkeypatch)
    assert scores == new_scores
    # Each of two seeds saves the four instances of two evaluations, and the check makes two more.
    assert training == new_training - 2 * 2 * 4 + 2
    assert scoring <= 12 and new_scoring > 4 * 2 * 4


@pytest.mark.slow
@pytest.mark.parametrize("keeps", ["in its instance", "in its module", "its first seed", "a lock"])
def test_state_that_is_kept_or_unseen_gets_new_instances(keeps, monkeypatch, caplog):
    caplog.set_level("INFO", "qsweep")
    made, scores = run(config_of(keeps), "checked")
    new_made, new_scores = without_reuse(config_of(keeps), monkeypatch)
    assert scores == new_scores
    assert sum(made) >= sum(new_made)
    assert ("needs new instances" in caplog.text) == (keeps == "a lock")


@pytest.mark.slow
@pytest.mark.parametrize("keeps", ["", "an option"])
def test_a_list_of_cases_scores_as_in_new_instances(keeps, monkeypatch):
    config = config_of(keeps, {"evaluate.reset_options_each": [{"bonus": 1}, {"bonus": 2}]})
    (_, scoring), scores = run(config, "checked")
    (_, new_scoring), new_scores = without_reuse(config, monkeypatch)
    assert scores == new_scores
    assert (scoring < new_scoring) == (not keeps)


@pytest.mark.slow
def test_a_rule_that_leaves_a_trace_changes_no_other_score():
    both = {"evaluate.baselines": {"first": "slow:meddles", "second": "slow:meddles"}}
    config = config_of(changes=both | {"evaluate.episodes": 1, "train.seeds": [1]})
    qsweep.train(config)
    baselines = qsweep.evaluate(config).baselines
    assert baselines["first"].mean == baselines["second"].mean


@pytest.mark.slow
@pytest.mark.parametrize("replays_all", [False, True])
def test_a_run_that_reuses_instances_resumes_exactly(replays_all, monkeypatch, caplog):
    caplog.set_level("INFO", "qsweep")
    config = config_of(changes={"train.seeds": [1], "train.total_steps": 400})
    whole = qsweep.train(config, "whole")
    interrupted(config, at_step=170)
    interrupted(config, at_step=330)
    if replays_all:
        monkeypatch.setattr("qsweep.pipeline.resume.run_job.repeating", lambda *_: None)
        monkeypatch.setattr("qsweep.pipeline.resume.run_job._check_afterwards", lambda *_: None)
    caplog.clear()
    resumed = qsweep.train(config)
    assert "Resuming" in caplog.text and ("Replaying" in caplog.text) == replays_all
    assert resumed.curves.read_text() == whole.curves.read_text()
    assert resumed.policies[1].read_bytes() == whole.policies[1].read_bytes()


def test_an_atari_game_that_is_used_again_scores_as_a_new_one():
    own = {"env.id": "ALE/Breakout-v5", "evaluate.max_episode_steps": 150}
    task = make_task(tiny("pong", own))
    players = {"agent": fixed_player(task, "agent", "random")}
    opened = []

    def open_envs(count):
        opened.append(count)
        return task.env.make_vector(count)

    with closing(EnvPool(task, open_envs)) as pool, closing(EnvPool(task)) as other:
        score(task, players, np.array([1, 2]), pool)
        again = score(task, players, np.array([3, 4]), pool)
        np.testing.assert_equal(again, score(task, players, np.array([3, 4]), other))
    assert opened == [2] and again["return"].any()
