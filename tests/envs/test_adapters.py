"""Other people's environments behind the `VectorEnv` interface."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from qsweep.envs.adapters.gymnasium import GymnasiumVectorEnv
from qsweep.envs.registry import EnvFactory
from qsweep.envs.spaces import Encoder
from qsweep.envs.vector import SOLO
from qsweep.errors import UserError
from tests.training.toys import toy


def started(name, seeds=(0,), render=False, **options):
    envs = EnvFactory(name, **options).make_vector(len(seeds), render)
    envs.reset(np.arange(len(seeds)), np.array(seeds))
    return envs


def one_hot(*pairs):
    return np.concatenate([np.eye(size)[index] for index, size in pairs])


@pytest.mark.parametrize(
    ("name", "limit", "encode"),
    [
        ("CartPole-v1", 20, lambda seen: seen),
        ("MountainCar-v0", 90, lambda seen: seen),
        ("Acrobot-v1", 90, lambda seen: seen),
        ("FrozenLake-v1", 5, lambda seen: one_hot((seen, 16))),
        ("Taxi-v4", 20, lambda seen: one_hot((seen, 500))),
        ("Blackjack-v1", 2, lambda seen: one_hot(*zip(seen, (32, 11, 2), strict=True))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_trajectories_match_gymnasiums(name, limit, encode):
    envs = started(name, range(3), kwargs={"max_episode_steps": limit})
    assert isinstance(envs, GymnasiumVectorEnv) == name.startswith(("Frozen", "Taxi", "Blackjack"))
    plain = [gymnasium.make(name, max_episode_steps=limit) for _ in range(3)]
    seen = [one.reset(seed=env) for env, one in enumerate(plain)]
    generator, endings = np.random.default_rng(0), set()

    def assert_same_observations():
        shown = envs.observe()[SOLO]
        for env, (observation, info) in enumerate(seen):
            assert np.array_equal(shown.values[env], encode(observation))
            mask = None if shown.mask is None else shown.mask[env]
            assert np.array_equal(mask, info.get("action_mask"))

    for _ in range(100):
        assert_same_observations()
        actions = generator.integers(plain[0].action_space.n, size=3)
        result = envs.step({SOLO: actions})
        for env, one in enumerate(plain):
            observation, reward, terminated, truncated, info = one.step(actions[env])
            seen[env] = observation, info
            assert result.rewards[SOLO][env] == reward
            assert result.terminated[SOLO][env] == terminated
            assert result.done[env] == (terminated or truncated)
            assert result.truncated[env] == (truncated and not terminated)
        assert_same_observations()
        for env in np.flatnonzero(result.done):
            endings.add(bool(result.truncated[env]))
            seed = generator.integers(1000, size=1)
            envs.reset(np.array([env]), seed)
            seen[env] = plain[env].reset(seed=seed.item())
    assert endings == (
        {True} if name.startswith(("Taxi", "Mountain", "Acrobot")) else {True, False}
    )


@pytest.mark.parametrize(("scaled", "speed"), [(False, [5, 10]), (True, [0, 1])])
def test_dict_observations_are_flat_and_may_hold_the_mask(scaled, speed):
    shown = started(toy("Composite"), scale_observations=scaled).observe()[SOLO]
    off = -1 if scaled else 0
    assert shown.values[0].tolist() == [off, off, 1, *speed, off, 1, 1]
    assert shown.mask[0].tolist() == [False, True, True]


def test_a_reused_buffer_is_copied_and_actions_may_start_anywhere():
    envs = started(toy("Counter"), [5], kwargs={"first_action": 7})
    history = [envs.observe()[SOLO]]
    for action in (0, 1):
        envs.step({SOLO: np.array([action])})
        history.append(envs.observe()[SOLO])
    assert [shown.values[0, 1] for shown in history] == [0, 1, 2]
    assert envs.spec.teams[SOLO].action_names == ("7", "8")


@pytest.mark.parametrize("name", ["Counter", "Relay"])
def test_an_environment_without_render_mode_gives_no_image(name):
    assert started(toy(name), render=True).render(0) is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CartPol-v1", "could not be made.*CartPole"),
        ("builtins:dict", "neither a Gymnasium environment nor"),
    ],
)
def test_what_dqn_cannot_serve_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        started(name)


def test_observations_without_a_fixed_size_are_refused():
    with pytest.raises(UserError, match=r"\['map'\], which is a Graph space.*FilterObservation"):
        Encoder.of(spaces.Dict(map=spaces.Graph(spaces.Discrete(2), None)))


def test_pettingzoo_agents_may_leave_one_by_one():
    envs, told = started(toy("Relay")), []
    for _ in range(4):
        result = envs.step({"runner": np.array([0, 1, 1])})
        shown = envs.observe()["runner"]
        parts = (result.rewards["runner"], result.terminated["runner"], shown.alive)
        told.append([*(part.tolist() for part in parts), result.done[0]])
    assert told == [
        [[1, 2, 2], [1, 0, 0], [0, 1, 1], False],
        [[0, 2, 2], [1, 0, 0], [0, 0, 1], False],
        [[0, 0, 2], [1, 1, 0], [0, 0, 1], False],
        [[0, 0, 2], [1, 1, 0], [0, 0, 0], True],
    ]
    assert result.truncated[0]
    assert shown.values.tolist() == [[0, 1], [1, 2], [2, 4]]
    envs.reset(np.array([0]), np.array([1]))
    assert envs.observe()["runner"].alive.all()
