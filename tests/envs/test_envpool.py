"""EnvPool's tasks, held to EnvPool's own loop and to the environments that they copy."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import qsweep
from benchmarks.kills import files_in
from qsweep import UserError
from qsweep.envs.adapters import envpool as adapter
from qsweep.envs.registry import EnvFactory
from qsweep.envs.vector import SOLO
from tests.envs.vectors import named
from tests.helpers import frames_of, run_stages, tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


@pytest.fixture
def envpool():
    return pytest.importorskip("envpool")


def config_of(env_id, changes=None):
    return tiny("general", {"env.id": env_id, "train.seeds": [0]} | (changes or {}))


def test_without_envpool_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(adapter, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install envpool"):
        EnvFactory("envpool:CartPole-v1").make_single()


@pytest.mark.parametrize("task", ["CartPole-v1", "highway-fast-v0", "Game2048-v1"])
def test_each_environment_plays_as_a_pool_of_one_does_in_envpools_own_loop(task, envpool):
    seeds = np.array([7, 2**20, 2**31 + 5])
    alone = [envpool.make_gymnasium(task, seed=[seed]) for seed in seeds.astype(np.int32)]
    latest = [pool.reset()[0] for pool in alone]
    generator = np.random.default_rng(0)
    episodes = 0
    with closing(EnvFactory(f"envpool:{task}").make_vector(3)) as envs:
        team = envs.spec.teams[SOLO]

        def encoded(batch):
            is_dict = isinstance(batch, dict)
            return team.encoder({key: batch[key][0] for key in batch} if is_dict else batch[0])

        envs.reset(np.arange(3), seeds)
        for _ in range(300):
            seen = envs.observe()[SOLO]
            np.testing.assert_array_equal(seen.values, list(map(encoded, latest)))
            scores = generator.random((3, team.actions.outputs))
            actions = (scores + (seen.mask if team.masked else 0)).argmax(1)
            result = envs.step({SOLO: actions})
            after = envs.observe()[SOLO].values
            for index, pool in enumerate(alone):
                action = actions[index : index + 1]
                latest[index], reward, terminated, truncated, _ = pool.step(action)
                np.testing.assert_array_equal(after[index], encoded(latest[index]))
                assert result.rewards[SOLO][index] == reward
                assert result.terminated[SOLO][index] == terminated
                assert result.truncated[index] == truncated
                if result.done[index]:
                    latest[index] = pool.step(action)[0]
                    envs.reset(np.array([index]), np.array([0]))
                    episodes += 1
    assert episodes > 3
    assert team.masked == (task == "Game2048-v1")


def test_a_pool_has_one_thread_unless_more_are_asked_for_and_ends_them(envpool):
    def threads_of(env_id, **kwargs):
        factory = EnvFactory(env_id, kwargs)
        factory.spec  # noqa: B018
        with closing(factory.make_vector(8)) as envs:
            envs.reset(np.arange(8), np.arange(8))
            while_open = psutil.Process().num_threads()
        return while_open - psutil.Process().num_threads()

    one = threads_of("envpool:CartPole-v1")
    assert threads_of(named("pool")) == one > 0
    assert threads_of("envpool:CartPole-v1", num_threads=3) == one + 2


def test_a_named_task_and_a_users_own_pool_of_threads_train_alike_and_are_filmed(envpool):
    out = run_stages(config_of("envpool:CartPole-v1"))
    qsweep.train(config_of(named("pool"), {"env.kwargs.num_threads": 3}), "own")
    trained = [files_in(folder / "train")["curves.csv"] for folder in (out, Path("own"))]
    assert trained[0] == trained[1]
    (video,) = (out / "rollouts").glob("*.mp4")
    assert frames_of(video)[0].shape[1] > 600


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("envpool:Nothing-v0", {}, "has no task Nothing-v0"),
        ("envpool:TicTacToe-v1", {}, "one player"),
        ("envpool:CartPole-v1", {"batch_size": 1}, "Leave batch_size out"),
        ("envpool:CartPole-v1", {"colour": 1}, "colour"),
    ],
)
def test_what_cannot_be_played_is_refused(env_id, kwargs, message, envpool):
    with pytest.raises(UserError, match=message):
        EnvFactory(env_id, kwargs).make_vector(2)


def test_the_highway_copy_answers_as_the_original_does_in_the_same_traffic(envpool):
    pytest.importorskip("highway_env")
    original = gymnasium.make("highway-fast-v0").unwrapped
    generator = np.random.default_rng(0)
    # With four other cars, all that there is to the start is in the first observation.
    copies = envpool.make_gymnasium("highway-fast-v0", num_envs=6, vehicles_count=4)
    starts, _ = copies.reset()
    actions = generator.integers(5, size=(6, 6))
    steps = [copies.step(row) for row in actions]
    original.configure({"vehicles_count": 4})
    for index, start in enumerate(starts):
        original.reset(seed=0)
        state = start[:, 1:] * [200, 12, 80, 80]
        state[1:] += state[0]
        for car, (x, y, speed, _) in zip(original.road.vehicles, state, strict=True):
            car.position = np.array([x, round(y)], float)
            car.speed = car.target_speed = speed
            car.on_state_update()
            car.target_lane_index = car.lane_index
            car.timer = car.position.sum() * np.pi % 1
        for action, (observations, rewards, ended, _, _) in zip(actions, steps, strict=True):
            observation, reward, crashed, _, _ = original.step(action[index])
            assert crashed == ended[index]
            if crashed:
                break
            np.testing.assert_allclose(observations[index], observation, atol=0.01)
            assert rewards[index] == pytest.approx(reward, abs=1e-4)
