"""Stuck episodes, against the same episodes really played to the cap."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv

import qsweep
from qsweep.pipeline.evaluation import baselines
from qsweep.pipeline.evaluation.baselines import score_baselines, score_rule
from qsweep.pipeline.evaluation.players import Player
from qsweep.pipeline.evaluation.scoring import final_metrics, score
from qsweep.pipeline.task import episode_caps
from qsweep.pipeline.task.env_pool import EnvPool
from qsweep.pipeline.task.task import make_task
from tests.helpers import read_json, rows, tiny

CAP = 4003
pytestmark = pytest.mark.usefixtures("unisolated")


@pytest.fixture(autouse=True)
def low_cap(monkeypatch):
    monkeypatch.setattr(episode_caps, "MAX_EPISODE", CAP)
    monkeypatch.setattr(baselines, "MAX_EPISODE", CAP)


class Wheel(gymnasium.Env):
    """Action 0 turns a wheel that pays by its position, and action 1 ends the episode."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, period=7, lead_in=0, ends_at=None, jolt_at=None, random_length=0):
        self.period, self.lead_in, self.ends_at, self.jolt_at = period, lead_in, ends_at, jolt_at
        self.random_length = random_length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.paid, self.offset = 0, 0.0, seed % 5
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        position = (self.steps + self.offset) % self.period
        if self.steps < self.lead_in * self.offset or self.steps == self.jolt_at:
            position = 200 + self.steps % 701
        reward = 0.1 * position - 0.25
        self.paid += reward
        info = {"paid": self.paid, "position": position, "rate": self.paid / self.steps}
        ended = (action == 1 and self.steps >= self.random_length) or self.steps == self.ends_at
        return np.float32([position]), reward, bool(ended), False, info


class Wheels(ParallelEnv):
    """Two agents of a team, and one of another, with a wheel each. The first may end the game."""

    possible_agents = ("red_0", "red_1", "blue_0")

    def observation_space(self, agent):
        return Wheel.observation_space

    def action_space(self, agent):
        return Wheel.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.wheels = dict(zip(self.agents, map(Wheel, (2, 3, 5)), strict=True))
        seen = {agent: wheel.reset(seed=seed)[0] for agent, wheel in self.wheels.items()}
        return seen, {agent: {} for agent in seen}

    def step(self, actions):
        steps = [wheel.step(actions["red_0"]) for wheel in self.wheels.values()]
        if steps[0][2]:
            self.agents = []
        return [dict(zip(self.wheels, part, strict=True)) for part in zip(*steps, strict=True)]


class Turns(Player):
    def act(self, envs, observation, draws):
        return np.zeros(len(observation.values), np.int64)


def turns(observation):
    return 0


def seldom_stops(observation):
    return int(np.random.rand() < 0.0003)  # noqa: NPY002


def draws_from_torch(observation):
    return int(torch.rand(1) < 0)


OWN_GENERATOR = np.random.default_rng(0)


def draws_its_own(observation):
    return int(OWN_GENERATOR.random() < 0)


def config_of(changes=None, name="Wheel", **kwargs):
    own = {"env.id": f"{__name__}:{name}", "env.kwargs": kwargs, "train.seeds": [0]}
    return tiny(changes=own | {"evaluate.max_episode_steps": None} | (changes or {}))


def both_ways(config, play):
    """The result and steps of `play`, after checking that playing on to the cap gives the same."""
    task = make_task(config)
    limited = task.with_values({"evaluate.max_episode_steps": CAP})
    result = play(task)
    steps = task.session.steps_played
    truth = play(limited)
    assert result.keys() == truth.keys()
    for name in truth:
        np.testing.assert_allclose(result[name], truth[name], rtol=1e-10, atol=1e-8, err_msg=name)
    return result, steps


def turning(task):
    return score(task, {task.learned[0]: Turns()}, np.arange(3), EnvPool(task))


@pytest.mark.parametrize("period", [1, 2, 7, 100])
def test_a_stuck_episode_scores_what_playing_on_does(period):
    config = config_of({"env.info_metrics": ["paid", "position"]}, period=period)
    metrics, steps = both_ways(config, turning)
    assert metrics["length"].tolist() == [CAP] * 3 and metrics["capped"].all()
    assert 3 * 1000 <= steps <= 3 * 1300


@pytest.mark.parametrize(
    "kwargs",
    [{"lead_in": 400}, {"jolt_at": 1100}, {"ends_at": 1000}, {"ends_at": 1203, "period": 1}],
    ids=str,
)
def test_a_cycle_counts_only_from_its_start_and_while_it_holds(kwargs):
    _, steps = both_ways(config_of(**kwargs), turning)
    assert steps < 3 * 3200


def test_a_cycle_must_outlast_random_play_ten_times():
    metrics, _ = both_ways(config_of(random_length=300, ends_at=2900), turning)
    assert metrics["length"].tolist() == [2900] * 3


@pytest.mark.parametrize(("metrics", "period"), [(["rate"], 7), ([], 101)])
def test_an_uneven_metric_or_a_long_cycle_is_played_out(metrics, period):
    _, steps = both_ways(config_of({"env.info_metrics": metrics}, period=period), turning)
    assert steps == 3 * CAP


def test_every_team_gets_its_return(monkeypatch):
    monkeypatch.setattr("qsweep.pipeline.evaluation.scoring.fixed_player", lambda *_: Turns())
    metrics, steps = both_ways(config_of({"env.info_metrics": ["paid"]}, "Wheels"), turning)
    assert "return_blue" in metrics and steps <= 3 * 1300


def test_a_random_opponent_is_played_out():
    assert both_ways(config_of(name="Wheels"), turning)[1] == 3 * CAP


def test_a_rule_is_stuck_unless_it_draws_random_numbers(caplog):
    names = ("turns", "seldom_stops", "draws_its_own", "draws_from_torch")
    rules = {name: f"{__name__}:{name}" for name in names}
    config = config_of({"evaluate.baselines": rules, "evaluate.episodes": 4})
    _, steps = both_ways(config, lambda task: score_rule(task, "turns", [0]).by_seed[0])
    assert steps <= 4 * 1400 and "The baseline turns was stuck in a cycle" in caplog.text
    metrics, steps = both_ways(
        config, lambda task: score_rule(task, "seldom_stops", [0]).by_seed[0]
    )
    assert steps == 4 * metrics["length"] > 4 * 1400
    _, steps = both_ways(config, lambda task: score_rule(task, "draws_its_own", [0]).by_seed[0])
    assert steps == 4 * CAP
    _, steps = both_ways(config, lambda task: score_rule(task, "draws_from_torch", [0]).by_seed[0])
    assert steps == 4 * CAP


class Timed(gymnasium.vector.VectorEnv):
    """A native vector whose episodes end at action 1, or at a time limit that it does not show."""

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_observation_space = Wheel.observation_space
    single_action_space = Wheel.action_space

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = np.zeros(self.num_envs, int)
        self.ended = np.zeros(self.num_envs, bool)
        return np.zeros((self.num_envs, 1), np.float32), {}

    def step(self, actions):
        plays = ~self.ended
        self.steps = (self.steps + 1) * plays
        terminated, truncated = (actions == 1) & plays, self.steps == 2000
        self.ended = terminated | truncated
        return np.zeros((self.num_envs, 1), np.float32), 1.0 * plays, terminated, truncated, {}


def test_a_native_vector_is_played_to_its_own_limit():
    assert turning(make_task(config_of(name="Timed")))["return"].tolist() == [2000] * 3


def test_a_constant_action_that_never_ends_is_dropped_after_one_episode():
    task = make_task(config_of({"evaluate.episodes": 20}, period=20))
    assert score_baselines(task, [0])["constant"].action == "1"
    assert task.session.steps_played < 1300


def test_a_run_says_that_its_policy_is_stuck_and_counts_the_steps_it_took(caplog):
    changes = {"agent.gamma": 0.9, "agent.learning_rate": 0.02, "train.total_steps": 600}
    changes |= {"train.eval_every_steps": 600, "evaluate.episodes": 2}
    config = config_of(changes, period=20)
    training = qsweep.train(config)
    assert float(rows(training.curves)[-1]["eval_length"]) == 1000
    assert qsweep.evaluate(config).by_seed[0]["length"] == CAP
    assert read_json("outputs/evaluate/metrics.json")["env_steps"] < 2 * CAP
    assert "for curves or videos, which were stopped" in caplog.text
    assert "The policy was stuck in a cycle" in caplog.text and "run longer" not in caplog.text

    exploring = config_of({"evaluate.epsilon": 0.0006, "evaluate.episodes": 4}, period=20)
    metrics, steps = both_ways(exploring, lambda task: final_metrics(task, training.policies[0]))
    assert steps == metrics["length"].sum() and metrics["length"].max() > 1300
