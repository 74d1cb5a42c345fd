"""Other people's environments behind the `Games` interface."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from qsweep.envs.catalogue import Environment
from qsweep.envs.games import SOLO
from qsweep.envs.gymnasium_games import GymnasiumGames
from qsweep.envs.observations import Encoder
from qsweep.errors import UserError
from tests.training.toys import toy


def started(name, seeds=(0,), render=False, **options):
    games = Environment(name, **options).make_games(len(seeds), render)
    games.reset(np.arange(len(seeds)), np.array(seeds))
    return games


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
    games = started(name, range(3), kwargs={"max_episode_steps": limit})
    assert isinstance(games, GymnasiumGames) == name.startswith(("Frozen", "Taxi", "Blackjack"))
    plain = [gymnasium.make(name, max_episode_steps=limit) for _ in range(3)]
    seen = [one.reset(seed=slot) for slot, one in enumerate(plain)]
    luck, endings = np.random.default_rng(0), set()

    def assert_same_views():
        view = games.observe()[SOLO]
        for slot, (observation, info) in enumerate(seen):
            assert np.array_equal(view.observation[slot, 0], encode(observation))
            mask = None if view.mask is None else view.mask[slot, 0]
            assert np.array_equal(mask, info.get("action_mask"))

    for _ in range(100):
        assert_same_views()
        actions = luck.integers(plain[0].action_space.n, size=(3, 1))
        outcome = games.step({SOLO: actions})
        for slot, one in enumerate(plain):
            observation, reward, terminated, truncated, info = one.step(actions[slot, 0])
            seen[slot] = observation, info
            assert outcome.rewards[SOLO][slot, 0] == reward
            assert outcome.terminated[SOLO][slot, 0] == terminated
            assert outcome.ended[slot] == (terminated or truncated)
            assert outcome.truncated[slot] == (truncated and not terminated)
        assert_same_views()
        for slot in np.flatnonzero(outcome.ended):
            endings.add(bool(outcome.truncated[slot]))
            seed = luck.integers(1000, size=1)
            games.reset(np.array([slot]), seed)
            seen[slot] = plain[slot].reset(seed=seed.item())
    assert endings == (
        {True} if name.startswith(("Taxi", "Mountain", "Acrobot")) else {True, False}
    )


@pytest.mark.parametrize(("scaled", "speed"), [(False, [5, 10]), (True, [0, 1])])
def test_dict_observations_are_flat_and_may_hold_the_mask(scaled, speed):
    view = started(toy("Composite"), scale_observations=scaled).observe()[SOLO]
    off = -1 if scaled else 0
    assert view.observation[0, 0].tolist() == [off, off, 1, *speed, off, 1, 1]
    assert view.mask[0, 0].tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("shape", "encoded"), [((9, 8, 3), (3, 9, 8)), ((3, 9, 8), (3, 9, 8)), ((9, 8), (1, 9, 8))]
)
def test_pictures_get_their_channels_first(shape, encoded):
    assert Encoder.of(spaces.Box(0, 255, shape, np.uint8)).shape == encoded


def test_a_reused_buffer_is_copied_and_actions_may_start_anywhere():
    games = started(toy("Counter"), [5], kwargs={"first_action": 7})
    views = [games.observe()[SOLO]]
    for action in (0, 1):
        games.step({SOLO: np.array([[action]])})
        views.append(games.observe()[SOLO])
    assert [view.observation[0, 0, 1] for view in views] == [0, 1, 2]
    assert games.spec.teams[SOLO].action_names == ("7", "8")


@pytest.mark.parametrize("name", ["Counter", "Relay"])
def test_an_environment_without_render_mode_gives_no_picture(name):
    assert started(toy(name), render=True).render(0) is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Pendulum-v1", "needs Discrete actions.*continuous"),
        ("CartPol-v1", "could not be made.*CartPole"),
        ("builtins:dict", "neither a Gymnasium environment nor"),
    ],
)
def test_what_dqn_cannot_serve_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        started(name)


def test_observations_without_a_fixed_size_are_refused():
    with pytest.raises(UserError, match="Sequence"):
        Encoder.of(spaces.Tuple([spaces.Sequence(spaces.Discrete(2))]))


def test_pettingzoo_agents_may_leave_one_by_one():
    games, told = started(toy("Relay")), []
    for _ in range(4):
        outcome = games.step({"runner": np.array([[0, 1, 1]])})
        view = games.observe()["runner"]
        parts = (outcome.rewards["runner"], outcome.terminated["runner"], view.alive)
        told.append([*(part[0].tolist() for part in parts), outcome.ended[0]])
    assert told == [
        [[1, 2, 2], [1, 0, 0], [0, 1, 1], False],
        [[0, 2, 2], [1, 0, 0], [0, 0, 1], False],
        [[0, 0, 2], [1, 1, 0], [0, 0, 1], False],
        [[0, 0, 2], [1, 1, 0], [0, 0, 0], True],
    ]
    assert outcome.truncated[0]
    assert view.observation[0].tolist() == [[0, 1], [1, 2], [2, 4]]
    games.reset(np.array([0]), np.array([1]))
    assert games.observe()["runner"].alive.all()
