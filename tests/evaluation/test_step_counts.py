"""What each stage says that it took, against an environment that keeps its own tally."""

from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.stages.environment_setup import environment_setup
from tests.helpers import read_json, tiny
from tests.tracking.stores import add_empty_store

TALLIED = """
import gymnasium

class Tallied(gymnasium.Wrapper):
    def __init__(self, env=None, render_mode=None):
        super().__init__(env or gymnasium.make("CartPole-v1").unwrapped)
        step = self.unwrapped.step

        def tallied(action):
            with open("tally", "a") as file:
                file.write(".")
            return step(action)

        self.unwrapped.step = tallied
"""
LOG = "episode,action,reward,terminated," + ",".join(f"observation_{i}" for i in range(4))
OFFLINE = {"train.logs": ["log.csv"], "train.offline_updates": 20, "train.total_steps": 0}
SHAPED = {"env.wrappers": [{"id": "gymnasium:Wrapper", "train_only": True}]}
CASES = {
    "capped": {},
    "without a time limit": {"evaluate.max_episode_steps": None, "train.log_episodes": True},
    "in uneven rounds": {"train.eval_episodes": 33, "evaluate.episodes": 35},
    "shaped, and under a condition": SHAPED
    | {"evaluate.conditions": {"short": {"evaluate.max_episode_steps": 5}}},
    "within a third": {"train.eval_every_steps": "auto", "train.eval_episodes": "auto"},
    "offline": OFFLINE | {"evaluate.max_episode_steps": None},
}


@pytest.fixture(autouse=True)
def tallied(tmp_path, monkeypatch):
    Path("tallied.py").write_text(TALLIED)
    Path("log.csv").write_text(f"{LOG}\n0,0,1,0,0,0,0,0\n0,1,1,1,0,1,0,1\n")
    monkeypatch.syspath_prepend(tmp_path)


def steps_of(stage, config, **options):
    Path("tally").write_text("")
    stage(config, **options)
    return len(Path("tally").read_text())


def config_with(changes):
    return tiny(changes={"env.id": "tallied:Tallied", "train.total_steps": 600} | changes)


@pytest.mark.parametrize("case", CASES)
def test_each_stage_counts_every_step(case):
    config = config_with(CASES[case])
    stages = (environment_setup, qsweep.train, qsweep.evaluate, qsweep.render)
    taken = [steps_of(stage, config) for stage in stages]
    files = ("environment/environment", "train/summary", "evaluate/metrics", "rollouts/index")
    setup, training, *others = (read_json(f"outputs/{file}.json")["env_steps"] for file in files)
    assert [setup, training["total"], *others] == taken
    assert training["training"] == 2 * config.train.total_steps
    assert (training["total"] == 0) == (case == "offline")


def test_an_offline_seed_that_diverges_takes_no_step_either():
    add_empty_store(Path())
    wild = {"agent.learning_rate": 1e30, "agent.optimizer": "sgd", "tracking.enabled": True}
    with pytest.raises(qsweep.QsweepError, match="offline updates before step 0"):
        steps_of(qsweep.train, config_with(OFFLINE | wild))
    assert Path("tally").read_text() == ""


@pytest.mark.slow
def test_workers_take_no_more_steps():
    config = config_with(CASES["without a time limit"])
    taken = steps_of(qsweep.train, config, workers=2)
    assert taken == read_json("outputs/train/summary.json")["env_steps"]["total"]
    assert taken == steps_of(qsweep.train, config, workers=1, fresh=True)


FICKLE = """
import gymnasium
import numpy as np

class Fickle(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, masked=False):
        self.masked = masked

    def info(self):
        return {"action_mask": np.array([0, 1], np.int8)} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.info()

    def step(self, action):
        if self.masked and not action:
            open("forbidden", "w").close()
        return 0, 0.0, bool(np.random.rand() < 0.5), False, self.info()
"""


@pytest.mark.parametrize("masked", [False, True])
def test_the_count_of_set_up_owes_nothing_to_luck(masked):
    """DVC would otherwise run `train` again, since it depends on this file."""
    Path("fickle.py").write_text(FICKLE)
    config = tiny(changes={"env.id": "fickle:Fickle", "env.kwargs": {"masked": masked}})
    counts = set()
    for _ in range(8):
        environment_setup(config)
        counts.add(read_json("outputs/environment/environment.json")["env_steps"])
    assert len(counts) == 1
    assert not Path("forbidden").exists()
