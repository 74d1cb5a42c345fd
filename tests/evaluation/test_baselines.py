"""Baselines, conditions and each seed's own episodes, on tasks whose scores are worked by hand."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import qsweep
from qsweep.envs.adapters.gymnasium import GymnasiumVectorEnv
from qsweep.pipeline.evaluation.baselines import score_baselines
from qsweep.pipeline.stages.environment_setup import environment_setup
from qsweep.pipeline.task.streams import PERIODIC_EPISODES, TRAINING_EPISODES, final_episodes
from qsweep.pipeline.task.task import make_task
from tests.helpers import interrupted, read_json, rows, tiny
from tests.tracking.stores import add_empty_store, client_of, runs_by_name


class Guess(gymnasium.Env):
    """It shows 100, 200 or 300. The matching action of 1, 2 and 3 earns the prize. 3 earns 1."""

    observation_space = spaces.Dict({"shown": spaces.Box(0, 300, (1,))})
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, prize=10, masks=None, fails=None):
        self.prize, self.fails = prize, fails
        self.info = {} if masks is None else {"action_mask": np.arange(1, 4) != masks}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right, self.taken = (options or {}).get("right", 1 + seed % 3), []
        return {"shown": np.float32([100 * self.right])}, self.info

    def step(self, action):
        self.taken.append(action)
        assert self.taken != [self.fails] * 12
        reward = self.prize * (action == self.right) + (action == 3)
        return (
            {"shown": np.float32([100 * self.right])},
            reward / 12,
            len(self.taken) == 12,
            False,
            self.info,
        )


class Misleads(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 100 - reward


def knows(observation):
    return round(observation["shown"][0] / 100)


def first_allowed(observation, mask=None):
    return 1 + np.argmax(mask)


def wrong(observation):
    return 0


def guess(changes=None):
    own = {"env.id": f"{__name__}:Guess", "train.seeds": [0, 1, 2, 3, 4], "train.total_steps": 2400}
    own |= {"train.eval_every_steps": 0, "evaluate.baselines.rule": f"{__name__}:knows"}
    own |= {
        "agent.gamma": 0,
        "agent.learning_rate": 0.02,
        "agent.updates_per_step": 0.5,
        "model.hidden": [32],
    }
    return tiny("general", own | (changes or {}))


def test_no_two_uses_share_an_episode():
    seeds = [0, 1, 2047, 2048, 5000, 2**40]
    episodes = np.concatenate([final_episodes(seed, 1000) for seed in seeds])
    assert len(set(episodes)) == len(episodes) and episodes.max() < 2**32
    assert ((episodes < PERIODIC_EPISODES) | (episodes >= TRAINING_EPISODES.stop)).all()
    assert final_episodes(7, 20).tolist() == final_episodes(7, 1000)[:20].tolist()


def test_baselines_play_each_seeds_own_episodes():
    task = make_task(guess({"evaluate.episodes": 1, "env.scale_observations": True}))
    baselines = score_baselines(task, [0, 1, 2])
    # The three seeds' first episodes are 0, 256 and 512, which show 100, 200 and 300.
    assert baselines["rule"].scores() == pytest.approx({0: 10, 1: 10, 2: 11})
    assert baselines["constant"].action == "3"
    assert baselines["constant"].scores() == pytest.approx({0: 1, 1: 1, 2: 11})


@pytest.mark.parametrize("flaw", ["masks", "fails"])
def test_a_constant_action_that_cannot_be_played_is_skipped(flaw):
    changes = {f"env.kwargs.{flaw}": 3, "evaluate.baselines": {}, "env.reset_options.right": 2}
    constant = score_baselines(make_task(guess(changes | {"env.kwargs.prize": 0.5})), [0])[
        "constant"
    ]
    assert (constant.action, constant.scores()) == ("2", pytest.approx({0: 0.5}))


@pytest.mark.usefixtures("unisolated")
def test_choosing_the_constant_action_takes_a_twentieth_of_the_steps(monkeypatch):
    seeds, play = [], GymnasiumVectorEnv._step_one

    def counted(envs, index, actions):
        seeds.append(envs.get_state()["seeds"][index])
        return play(envs, index, actions)

    monkeypatch.setattr(GymnasiumVectorEnv, "_step_one", counted)
    score_baselines(make_task(guess()), [0])
    assert 0 < sum(seed >= PERIODIC_EPISODES for seed in seeds) <= 2400 / 20


def test_a_rule_gets_the_observations_of_a_built_in_task_and_a_mask():
    Path("rules.py").write_text("def lean(seen): return int(seen[2] + seen[3] > 0)")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        changes = {"evaluate.baselines.lean": "rules:lean", "evaluate.max_episode_steps": 100}
        assert score_baselines(make_task(tiny(changes=changes)), [0])["lean"].scores() == {0: 100}
    changes = {"env.kwargs.masks": 1, "evaluate.baselines.rule": f"{__name__}:first_allowed"}
    assert score_baselines(make_task(guess(changes)), [0])["rule"].scores() == pytest.approx(
        {0: 10 / 3}
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"evaluate.baselines.rule": f"{__name__}:wrong"},
            r"line \d+\) returns 0, which is no action",
        ),
        ({"evaluate.baselines.rule": f"{__name__}:missing"}, "could not be imported"),
        ({"evaluate.baselines.Random": f"{__name__}:knows"}, "always there"),
        ({"env.kwargs.masks": 1}, "returns 1, which is masked"),
        ({"evaluate.conditions": {"../up": {}}}, "letters, digits"),
        ({"evaluate.conditions.new.agent.gamma": 0.5}, "conditions.new: agent.gamma cannot be set"),
        ({"evaluate.conditions.new.env.kwargs.prise": 1}, "conditions.new: .*prise"),
        ({"evaluate.conditions.new.env.id": "CartPole-v1"}, "other observations, actions or teams"),
        (
            {"env.wrappers": [{"id": "gymnasium.wrappers:FlattenObservation", "train_only": True}]},
            "must keep",
        ),
        ({"env.reset_options.token": "abcdef0123456789abcdef"}, "looks like a secret"),
    ],
)
def test_a_mistake_is_refused_before_training(changes, message):
    with pytest.raises(qsweep.UserError, match=message):
        environment_setup(guess(changes))


def test_one_evaluation_judges_the_agent_as_trained_and_under_a_condition(caplog):
    add_empty_store(Path())
    caplog.set_level("INFO", "qsweep")
    turned = {"env.kwargs.prize": -10, "env.reset_options": {"right": 1}}
    config = guess({"evaluate.conditions": {"turned": turned}, "tracking.enabled": True})
    qsweep.train(config)
    result = qsweep.evaluate(config)
    assert result.iqm["return"].value == pytest.approx(10 + 1 / 3)
    for found, words in (
        (result, "better better cannot tell"),
        (result.conditions["turned"], "worse worse cannot tell"),
    ):
        assert " ".join(baseline.verdict.word for baseline in found.baselines.values()) == words
    assert "all 5 scored 10.33; up to 45% of runs could differ" in caplog.text
    assert read_json("outputs/evaluate/turned/metrics.json")["return"]["iqm"] == pytest.approx(-10)
    constant = read_json("outputs/evaluate/metrics.json")["conditions"]["turned"]["baselines"][
        "constant"
    ]
    assert (constant["action"], constant["verdict"]) == ("3", "worse")
    assert constant["difference"]["iqm"] == pytest.approx(-11)

    compared = qsweep.compare("outputs/evaluate/turned")
    ((against,),) = (by_task.values() for by_task in compared.against_baselines.values())
    assert against == result.conditions["turned"].baselines and "constant" in str(compared)

    runs = runs_by_name(client_of(Path()), config.env.id)
    (parent,) = (run.data for name, run in runs.items() if not name.startswith("seed"))
    assert parent.metrics["final_return on turned"] == pytest.approx(-10)
    assert parent.metrics["over_constant on turned"] == pytest.approx(-11)
    assert parent.metrics["baseline_rule.length on turned"] == 12
    assert parent.tags["against_random"] == "better"

    Path("outputs/evaluate/turned/notes.txt").touch()
    qsweep.evaluate(guess())
    assert [path.name for path in Path("outputs/evaluate/turned").iterdir()] == ["notes.txt"]


def test_a_training_wrapper_shapes_what_is_learned_and_not_what_is_scored():
    shaped = guess(
        {"train.seeds": [0], "env.wrappers": [{"id": f"{__name__}:Misleads", "train_only": True}]}
    )
    whole = qsweep.train(shaped, "whole")
    assert float(rows(whole.curves)[-1]["return"]) > 1000
    scored = qsweep.evaluate(guess({"train.seeds": [0]}), "whole")
    assert scored.iqm["return"].value < 1 and scored.folder.name == "evaluate"
    interrupted(shaped, at_step=1200)
    assert qsweep.train(shaped).policies[0].read_bytes() == whole.policies[0].read_bytes()


def test_a_sweep_tunes_and_judges_on_its_condition():
    search = {
        "trials": 2,
        "seeds": [100],
        "test_seeds": [200, 201, 202, 203, 204],
        "sampler": "grid",
    }
    search |= {"space": {"agent.learning_rate": {"choices": [0.02]}}, "condition": "turned"}
    changes = {
        "sweep": search,
        "agent.learning_rate": 1e-9,
        "evaluate.conditions.turned.env.kwargs.prize": -10,
    }
    result = qsweep.sweep(guess(changes), workers=1)
    assert result.winner == 0 and result.trials[1]["value"] == pytest.approx(-10 + 1 / 3)
    assert result.baselines[""]["rule"].verdict.word == "better"
    assert "return on turned" in result.report.read_text()


def test_evaluate_says_that_other_params_are_not_what_was_trained(caplog):
    qsweep.train(tiny())
    qsweep.evaluate(tiny())
    assert "not what was trained" not in caplog.text
    qsweep.evaluate(tiny(changes={"agent.gamma": 0.1, "train.seeds": [7, 8]}))
    assert "not 0.1; train.seeds [0, 1], not [7, 8]" in caplog.text


def stays(observation):
    return 0


def test_a_rule_plays_a_team():
    config = tiny("predator-prey", {"evaluate.baselines.still": f"{__name__}:stays"})
    assert score_baselines(make_task(config), [0])["still"].scores("length") == {0: 12}


@pytest.mark.slow
def test_a_constant_action_is_found_in_long_episodes_and_dropped_if_it_never_ends():
    unlimited = {
        "evaluate.max_episode_steps": None,
        "evaluate.episodes": 1,
        "evaluate.baselines": {},
    }
    brief = guess(unlimited | {"train.total_steps": 200})
    assert "constant" in score_baselines(make_task(brief), [0])
    cliff = tiny(changes=unlimited | {"env.id": "CliffWalking-v1"})
    assert list(score_baselines(make_task(cliff), [0])) == ["random"]
