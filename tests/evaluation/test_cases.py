"""A list of cases that all seeds play, and the table of metrics, on tasks worked by hand."""

import json
import logging
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import qsweep
from qsweep.errors import UserError
from qsweep.pipeline.analysis.baselines import baseline_table, judge_against, with_metrics
from qsweep.pipeline.cache.run_cache import _scoring
from qsweep.pipeline.config.keys import params_of
from qsweep.pipeline.diagnosis.evidence import Evidence
from qsweep.pipeline.evaluation.baselines import check_scoring, score_baselines
from qsweep.pipeline.evaluation.forecast import steps_by_stage
from qsweep.pipeline.evaluation.scoring import final_metrics, means
from qsweep.pipeline.task.streams import CASE_EPISODES, case_episodes
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.job import Job
from tests.helpers import read_json, rows, tiny

KEY = "evaluate.reset_options_each"


class Shop(gymnasium.Env):
    """Each of four steps pays the day, times the price, plus the action. `luck` is its seed's."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = options or {}
        self.day, self.price = options.pop("day", 0), options.get("price", 1)
        assert self.day >= 0, "no such day"
        self.luck, self.steps, self.late = self.np_random.random(), 0, 0
        return np.float32([self.day]), {}

    def step(self, action):
        self.steps += 1
        self.late += (1 - action) / 4
        info = {"late_share": self.late, "luck": self.luck}
        return np.float32([self.day]), self.day * self.price + action, self.steps == 4, False, info


class OnlyShop(Shop):
    is_open = False

    def __init__(self):
        assert not OnlyShop.is_open
        OnlyShop.is_open = True

    def close(self):
        OnlyShop.is_open = False


class Duel(ParallelEnv):
    """For eight steps, `me` earns the day plus the action of `you`, whatever it does itself."""

    possible_agents = ("me", "you")

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(1000 if agent == "you" else 2)

    def reset(self, seed=None, options=None):
        self.agents, self.day, self.steps = ["me", "you"], (options or {}).get("day", 0), 0
        return {"me": 0, "you": 0}, {"me": {}, "you": {}}

    def step(self, actions):
        self.steps += 1
        ended = dict.fromkeys(self.agents, self.steps == 8)
        rewards = {"me": self.day + actions["you"], "you": 0}
        self.agents = [] if self.steps == 8 else self.agents
        return {"me": 0, "you": 0}, rewards, ended, dict.fromkeys(ended, False), {}


def shops(num_envs):
    return gymnasium.vector.SyncVectorEnv([Shop] * num_envs)


def idle(observation):
    return 0


def days(*numbers):
    return [{"day": day} for day in numbers]


def shop(changes=None):
    own = {
        "env.id": f"{__name__}:Shop",
        "env.reset_options": {"price": 10, "day": 9},
        "env.info_metrics": ["late_share", "luck"],
        "evaluate.baselines.idle": f"{__name__}:idle",
        KEY: days(1, 2, 6),
    }
    return tiny("general", own | (changes or {}))


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ({"day": 0}, "list of mappings"),
        ([0, 1], "list of mappings"),
        ("days.csv", "list of mappings"),
        ([{"a": 0, "b": 1}, {"b": 1, "a": 0}], "twice"),
        (days(*range(10_001)), "10,000 at most"),
        (days(float("nan")), "NaN|finite"),
        (days({"from_env": "DAY"}), "env.reset_options"),
    ],
)
def test_a_bad_list_is_refused(cases, message):
    with pytest.raises(UserError, match=message):
        shop({KEY: cases})


def test_a_case_has_a_seed_of_its_own_wherever_it_stands():
    seeds = case_episodes(days(*range(3000))).tolist()
    assert len(set(seeds)) == 3000 and all(seed in CASE_EPISODES for seed in seeds)
    assert case_episodes(days(2, 0)).tolist() == [seeds[2], seeds[0]]
    assert (case_episodes(days(*range(3000)), alternate=True) % 2).tolist() == [0, 1] * 1500


@pytest.mark.parametrize("name", ["Shop", "OnlyShop"])
def test_each_case_is_played_once_on_top_of_the_reset_options(name):
    numbers = range(35)  # They take two rounds, of which the second leaves an instance idle.
    changes = {"env.id": f"{__name__}:{name}", "env.num_envs": 1, "train.eval_every_steps": 0}
    task = make_task(shop(changes | {KEY: days(*numbers)}))
    first, other = (final_metrics(task, None, seed) for seed in (0, 7))
    for played in (first, other):
        earned_by_actions = 4 * (1 - played["late_share"])
        assert (played["return"] - earned_by_actions).tolist() == [40 * day for day in numbers]
    assert first["luck"].tolist() == other["luck"].tolist() and len(set(first["luck"])) == 35
    assert first["late_share"].tolist() != other["late_share"].tolist()


def test_only_random_play_differs_between_seeds_and_a_diverged_seed_counts_as_that():
    task = make_task(shop({"env.reset_options": {}}))
    baselines = score_baselines(task, [0, 1, 2, 3])
    assert set(baselines["idle"].scores().values()) == {12}
    assert set(baselines["constant"].scores().values()) == {16}
    assert len(set(baselines["random"].scores().values())) > 1
    assert means(final_metrics(task, None, 3)) == baselines["random"].by_seed[3]


def test_an_opponent_draws_the_same_against_every_player():
    changes = {"env.id": f"{__name__}:Duel", "env.info_metrics": [], KEY: days(10_000)}
    baselines = score_baselines(make_task(shop(changes)), [0, 1])
    (score,) = {score for baseline in baselines.values() for score in baseline.scores().values()}
    assert len(baselines) == 3 and 80_000 < score < 88_000


def test_the_cases_of_a_turn_based_game_take_both_seats_in_turn():
    game = {"env.id": "pettingzoo.classic.tictactoe_v3:env", KEY: days(5, 3, 8, 1)}
    played = final_metrics(make_task(tiny("general", game)), None)
    assert played["moved_first"].tolist() == [1, 0, 1, 0]


def test_a_compiled_environment_takes_cases_as_gymnasiums_does():
    starts = [{"low": 0.2, "high": 0.2}, {"low": 0.0, "high": 0.0}]
    task = make_task(tiny("cartpole", {KEY: starts}))
    tilted, upright = final_metrics(task, None)["length"]
    assert tilted <= 3 and upright > 7  # The pole has fallen at 0.2095 radians.


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        (f"{__name__}:shops", "is a vector environment"),
        ("qsweep/PredatorPrey-v0", "reads no reset options"),
        ("ALE/Pong-v5", "reads no reset options"),
    ],
)
def test_an_environment_that_takes_no_cases_is_refused(env_id, message):
    with pytest.raises(UserError, match=f"{KEY}: .*{message}"):
        make_task(tiny("general", {"env.id": env_id, KEY: days(0)}))


def test_a_vector_is_scored_on_cases_under_a_condition_with_the_single_environment():
    single = {"env.id": f"{__name__}:Shop", KEY: days(100)}
    changes = {"env.id": f"{__name__}:shops", "evaluate.conditions.listed": single}
    task = make_task(tiny("general", changes)).under("listed")
    assert 400 <= final_metrics(task, None)["return"].item() <= 404


def test_a_case_that_does_not_start_is_named_before_training():
    task = make_task(shop({"evaluate.conditions.test": {KEY: days(3, -1)}}))
    with pytest.raises(UserError, match=r'(?s)conditions.test: .*\{"day": -1\}.*no such day'):
        check_scoring(task)


def test_the_list_decides_what_is_scored_again_and_never_what_is_trained():
    configs = [shop(), shop({"evaluate.episodes": 99}), shop({KEY: days(1, 2)})]
    tasks = list(map(make_task, configs))
    first, same, other = (_scoring(Job(task, 0)) for task in tasks)
    assert first == same != other
    for stage in ("environment-setup", "train", "evaluate", "render-rollouts"):
        differs = params_of(configs[0], stage) != params_of(configs[2], stage)
        assert differs == (stage in ("evaluate", "render-rollouts"))
    three, _, two = (steps_by_stage(task, 4)["evaluate"] for task in tasks)
    assert three[0] - two[0] == 2 * 4 * 4 and two[1] == KEY  # Seeds, players and steps.


def test_cases_that_pay_all_seeds_more_are_no_noise():
    played = {0: {"return": np.array([0.0, 100, 200])}, 1: {"return": np.array([5.0, 105, 205])}}
    run = Evidence(make_task(shop()), [], played, {}, {})
    assert run.noise == 0 and run.curve_noise > 50


def test_evaluate_shows_the_cases_the_metrics_and_the_seed_to_ship(caplog):
    caplog.set_level(logging.INFO, "qsweep")
    config = shop({"train.seeds": [0, 1, 2], "evaluate.conditions.test": {KEY: days(7)}})
    qsweep.train(config, workers=1)
    evaluation = qsweep.evaluate(config)
    episodes = rows("outputs/evaluate/episodes.csv")
    assert [json.loads(row["reset_options"]) for row in episodes] == days(1, 2, 6) * 3
    assert [float(row["return"]) // 40 for row in episodes] == [1, 2, 6] * 3
    assert len({(row["episode"], row["luck"]) for row in episodes}) == 3

    best = evaluation.best_seed
    returns = {seed: metrics["return"] for seed, metrics in evaluation.by_seed.items()}
    assert returns[best] == max(returns.values())
    policy = caplog.text.partition("qsweep export ")[2].split()[0]
    assert Path(policy).is_file() and f"seed-{best}" in policy
    assert "optimistic" in caplog.text and "Under the condition test, it scores 28" in caplog.text

    metrics = read_json("outputs/evaluate/metrics.json")
    assert (metrics["episodes"], metrics["cases"], metrics["best_seed"]) == (9, 3, best)
    assert metrics["baselines"]["idle"]["late_share"] == {"iqm": 1, "low": None, "high": None}
    report = Path("outputs/evaluate/report.html").read_text()
    assert "idle 120.0 4.000 1.000" in re.sub("(<[^>]*>)+", " ", report)
    assert policy.removeprefix("outputs/") in report

    comparison = qsweep.compare("outputs/evaluate", "outputs/evaluate/test")
    assert f"other cases in {KEY}" in str(comparison)
    assert len(qsweep.render(shop({"render.episodes": 2, KEY: days(1)}))) == 1


def test_the_table_of_metrics_fits_a_terminal():
    wide = {f"a_metric_with_a_long_name_{number}": number for number in range(5)}
    agent = {
        seed: {"return": score, "capped": 0, **wide} for seed, score in enumerate([0, 2, 4, 90])
    }
    rule = {seed: {"return": 1.0} for seed in agent}
    returns = {seed: metrics["return"] for seed, metrics in agent.items()}
    verdicts = judge_against(returns, {"rule": dict.fromkeys(agent, 1.0)})
    text = baseline_table(with_metrics(verdicts, agent, {"rule": rule}), "Trial 3")
    verdict_table, *tables = text.split("\n\n")
    assert verdict_table == baseline_table(verdicts, "Trial 3")
    lines = "\n".join(tables).splitlines()
    assert lines[1].split() == ["Trial", "3", "3.000", "0.000", "1.000"]
    assert lines[2].split() == ["rule", "1.000"]
    assert max(map(len, lines)) <= 80 and all(name in text for name in wide)
    assert "capped" not in text
