import itertools
import signal
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas
import pytest
from gymnasium import spaces

import qsweep
from qsweep.envs import registry
from qsweep.envs.action_masks import allowed_outputs
from qsweep.envs.actions import Actions, Layout
from qsweep.envs.adapters.gymnasium import LIFE_LOST, GymnasiumVectorEnv
from qsweep.errors import Interrupted, QsweepError, UserError
from qsweep.pipeline.datasets import write
from qsweep.pipeline.datasets.chunks import LogSchema
from qsweep.pipeline.datasets.read import read_log
from qsweep.pipeline.evaluation.demonstrations import record
from qsweep.pipeline.task.streams import TRAINING_EPISODES
from qsweep.pipeline.task.task import make_task
from tests.helpers import command, tiny, write_params

HERE = "tests.evaluation.test_demonstrations"


class Counter(gymnasium.Env):
    """It counts to 3, and pays half the action."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2, start=7)

    def __init__(self, loses_life=False):
        self.loses_life = loses_life

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        info = {LIFE_LOST: True} if self.loses_life and self.count == 1 else {}
        return self.count, action / 2, self.count == 3, False, info


def alternate(observation):
    return 7 + observation % 2


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def config_of(env, preset="general", **changes):
    return tiny(preset, {"env.id": env, "evaluate.max_episode_steps": None} | changes)


def read_back(config, file):
    (team,) = make_task(config).spec.teams.values()
    return team, read_log(file, LogSchema(team, team.masked)).log


COUNTED = """\
episode,observation_0,action,reward,terminated
0,0,7,3.5,0
0,1,8,4,0
0,2,7,3.5,1
0,3,,,
1,0,7,3.5,0
1,1,,,
"""


def test_the_command_writes_and_reports_exactly_these_steps():
    write_params(config_of(f"{HERE}:Counter"))
    printed = command("record", f"{HERE}:alternate", "logs/a.csv", "--steps", 4)
    assert Path("logs/a.csv").read_text() == COUNTED
    assert printed == (
        "Wrote logs/a.csv: 4 steps in 2 episodes, with a mean return of 11 in the 1 that ended.\n"
    )


def test_a_lost_life_starts_an_episode_in_the_log_but_not_in_the_score():
    config = config_of(f"{HERE}:Counter", **{"env.kwargs": {"loses_life": True}})
    assert record(config, f"{HERE}:alternate", Path("a.csv"), 3).returns == [11]
    _, log = read_back(config, "a.csv")
    assert log.observation.argmax(1).tolist() == [0, 1, 1, 2, 3]
    assert log.terminated.tolist() == [1, 0, 0, 1, 0]
    assert log.is_last.tolist() == [0, 1, 0, 0, 1]


@pytest.mark.parametrize("file", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("trouble", [QsweepError, Interrupted])
@pytest.mark.usefixtures("unisolated")
def test_the_steps_before_a_failure_or_a_signal_are_kept(file, trouble, monkeypatch):
    add_step, steps = write.LogWriter.add_step, []

    def troubled(*arguments):
        add_step(*arguments)
        steps.append(1)
        if len(steps) == 4 and trouble is Interrupted:
            signal.raise_signal(signal.SIGTERM)
        elif len(steps) == 4:
            monkeypatch.setattr(GymnasiumVectorEnv, "_step_one", lambda *_: 1 / 0)

    monkeypatch.setattr(write.LogWriter, "add_step", troubled)
    with pytest.raises(trouble, match=f"{file} keeps what was recorded: 4 steps in 2 episodes"):
        record(config_of(f"{HERE}:Counter"), f"{HERE}:alternate", Path(file), 100)
    kept = pandas.read_csv(file) if file == "a.csv" else pandas.read_parquet(file)
    assert kept.to_csv(index=False, float_format="%g", lineterminator="\n") == COUNTED
    assert [path.name for path in Path().glob("*a.*")] == [file]


@pytest.mark.parametrize(
    ("env", "policy", "file", "message"),
    [
        ("nowhere:Env", "a:b", "old.csv", "old.csv exists already"),
        ("nowhere:Env", "a:b", "a.xlsx", "a log is written as .csv"),
        ("CartPole-v1", "policy.safetensors", "a.csv", "neither a policy file nor module:func"),
        ("CartPole-v1", "nowhere:rule", "a.csv", "POLICY: nowhere:rule could not be imported"),
        ("CartPole-v1", "builtins:len", "a.csv", "returns 4, which is no action"),
        ("qsweep/PredatorPrey-v0", "a:b", "a.csv", "has several agents"),
        ("pettingzoo.classic.tictactoe_v3:env", "a:b", "a.csv", "is a turn-based game"),
    ],
)
def test_a_refusal_writes_nothing(env, policy, file, message):
    Path("old.csv").write_text("mine")
    with pytest.raises(UserError, match=message):
        record(config_of(env), policy, Path(file), 5)
    assert {path.name: path.read_text() for path in Path().glob("*.*") if path.is_file()} == {
        "old.csv": "mine"
    }


def test_a_seed_fixes_the_log_and_epsilon_is_the_share_of_random_actions():
    config = config_of("CartPole-v1")
    for file, seed in [("a.csv", 1), ("b.csv", 1), ("c.csv", 2)]:
        record(config, f"{HERE}:lean", Path(file), 1000, 0.4, seed)
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes() != Path("c.csv").read_bytes()
    _, log = read_back(config, "a.csv")
    differs = log.action != list(map(lean, log.observation))
    assert differs[log.has_action].mean() == pytest.approx(0.4 / 2, abs=0.04)


def test_a_policy_file_acts_on_scaled_observations_and_the_log_has_raw_ones():
    config = config_of("CartPole-v1", **{"env.scale_observations": True, "train.seeds": [0]})
    policy = qsweep.train(config).policies[0]
    record(config, str(policy), Path("a.parquet"), 60)
    table = pandas.read_parquet("a.parquet").dropna()
    raw = table.filter(like="observation").to_numpy(np.float32)
    assert list(map(qsweep.load_policy(policy).act, raw)) == table["action"].tolist()
    # The cart moves by its speed in each fiftieth of a second, which holds only in raw units.
    assert raw[1, 0] - raw[0, 0] == pytest.approx(raw[0, 1] / 50, abs=1e-7)


OBSERVATIONS = {
    "Box": spaces.Box(-np.inf, np.inf, (2, 2)),
    "wide": spaces.Box(-1e12, 1e12, (3,), np.float64),
    "Discrete": spaces.Discrete(5, start=-2),
    "image": spaces.Box(0, 255, (5, 6, 3), np.uint8),
    "Dict": spaces.Dict(
        z=spaces.Box(-3, 5, (2,)),
        a=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([[2, 3]], start=[[1, 0]])]),
        k=spaces.Discrete(3),
    ),
}
ACTION_SPACES = {
    "Discrete": spaces.Discrete(4, start=3),
    "square": spaces.MultiDiscrete([2, 2]),
    "joint": spaces.MultiDiscrete([3, 2]),
    "factored": spaces.MultiDiscrete([5, 5, 5]),
    "Box": spaces.Box(-2, 0.1, (1,)),
    "Dict": spaces.Dict(valve=spaces.Box(0, 1, (2,)), gear=spaces.Discrete(3)),
}


class Noise(gymnasium.Env):
    """Its seed and its actions decide all that it gives. Its masks are by part."""

    def __init__(self, observations, actions, masked):
        self.observation_space = OBSERVATIONS[observations]
        self.action_space, self.masked = ACTION_SPACES[actions], masked

    def _show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        sizes = getattr(self.action_space, "nvec", [getattr(self.action_space, "n", 3)])
        flags = tuple(self.np_random.permutation(size) != 0 for size in sizes)
        flags = flags if len(sizes) == 2 else np.concatenate(flags)
        return self.observation_space.sample(), {"action_mask": flags} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show()

    def step(self, action):
        observation, info = self._show()
        reward = self.np_random.normal() + spaces.flatten(self.action_space, action).cumsum().sum()
        return observation, reward, *(self.np_random.random(2) < 0.1), info


def first_allowed(space):
    actions = Actions.of(space, "Noise", Layout(bins=5))
    return lambda observation, mask=None: actions(actions.first_best(mask).tolist())


RULES = SimpleNamespace(**{name: first_allowed(space) for name, space in ACTION_SPACES.items()})
RULES.Box = lambda observation: np.float32([-1.234567])


@pytest.mark.parametrize("seed", range(len(OBSERVATIONS) * len(ACTION_SPACES)))
@pytest.mark.usefixtures("unisolated")
def test_a_log_reads_back_as_the_environment_played(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    observations, actions = list(itertools.product(OBSERVATIONS, ACTION_SPACES))[seed]
    masked = actions != "Box" and bool(rng.random() < 0.7)
    kwargs = {"observations": observations, "actions": actions, "masked": masked}
    scaling, file = (
        [True, False, "auto"][rng.integers(3)],
        rng.choice(["a.csv", "a.tsv", "a.parquet"]),
    )
    config = config_of(f"{HERE}:Noise", **{"env.kwargs": kwargs, "env.scale_observations": scaling})
    monkeypatch.setattr(write, "BUFFER_BYTES", 2000)
    monkeypatch.setattr(registry, "PROBE_STEPS", 5)
    seeds, reset = [], GymnasiumVectorEnv._reset_one
    monkeypatch.setattr(
        GymnasiumVectorEnv, "_reset_one", lambda *given: (seeds.append(given[2]), reset(*given))
    )
    summary = record(config, f"{HERE}:RULES.{actions}", Path(file), 40, 0.5, seed)
    episode_seeds = iter(seeds[-summary.episodes :])
    team, log = read_back(config, str(file))
    table = (
        pandas.read_parquet(file)
        if file == "a.parquet"
        else pandas.read_table(file, sep="[,\t]", engine="python")
    )
    logged_actions = table.filter(like="action").to_numpy()

    env, is_over = Noise(**kwargs), True
    for row in range(len(table)):
        if row == 0 or log.is_last[row - 1]:
            episode_seed = next(episode_seeds)
            assert is_over and episode_seed in TRAINING_EPISODES
            (observation, info), is_over = env.reset(seed=episode_seed), False
        np.testing.assert_array_equal(log.observation[row], team.encoder(observation), strict=True)
        if masked:
            assert (log.mask[row] == allowed_outputs(info["action_mask"], team.actions)).all()
        assert log.has_action[row] != log.is_last[row]
        if log.has_action[row]:
            action = team.actions(np.ravel(log.action[row]).tolist())
            if actions == "Box":
                # The bins lie 0.525 apart, and the environment was given the exact action.
                assert abs(action - logged_actions[row]) < 0.525 / 2
                action = np.float32(logged_actions[row])
            assert not is_over
            observation, reward, terminated, truncated, info = env.step(action)
            assert (log.reward[row], log.terminated[row]) == (reward, terminated)
            is_over = terminated or truncated
    assert log.has_action.sum() == 40
    assert actions != "Box" or np.float32(-1.234567) in np.float32(logged_actions)
