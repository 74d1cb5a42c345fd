import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from qsweep.envs.maze import SIX_ROOMS, RoomMaze
from qsweep.errors import UserError

MAZE = "qsweep/RoomMaze-v0"


def move(maze, start, target):
    maze.reset(options={"start": start})
    observation, reward, terminated, _, _ = maze.step(target)
    return int(observation.argmax()), reward, terminated


def value_iteration(maze, gamma):
    moves = {
        (room, target): move(maze, room, target)
        for room in maze.start_rooms
        for target in range(len(maze.doors))
    }
    q = np.zeros(maze.doors.shape)
    for _ in range(200):
        for key, (arrival, reward, terminated) in moves.items():
            q[key] = reward + (0 if terminated else gamma * q[arrival].max())
    return q


@pytest.mark.filterwarnings("error")
def test_passes_gymnasiums_checker(monkeypatch):
    monkeypatch.setitem(RoomMaze.metadata, "render_fps", 1000)
    check_env(gymnasium.make(MAZE, render_mode="rgb_array").unwrapped)


def test_value_iteration_gives_the_known_table():
    q = value_iteration(RoomMaze(wall_ends_episode=True), 0.9)
    expected = [
        [-1, -1, -1, -1, 90, -1],
        [-1, -1, -1, 81, -1, 100],
        [-1, -1, -1, 81, -1, -1],
        [-1, 90, 72.9, -1, 90, -1],
        [81, -1, -1, 81, -1, 100],
    ]
    np.testing.assert_allclose(q[:5], expected)


def test_the_classic_table_makes_circling_best_at_a_high_gamma():
    classic = np.array(SIX_ROOMS)
    classic[4, 3], classic[5, 5] = 1, 100
    assert value_iteration(RoomMaze(classic), 0.995)[4].argmax() == 3
    assert value_iteration(RoomMaze(), 0.995)[4].argmax() == 5


@pytest.mark.parametrize("ends", [False, True])
def test_a_move_with_no_door_costs_one_and_stays_put(ends):
    assert move(RoomMaze(wall_ends_episode=ends), 0, 5) == (0, -1, ends)


def test_observation_and_mask_follow_the_room():
    maze = RoomMaze()
    observation, info = maze.reset(options={"start": 4})
    assert observation.tolist() == [0, 0, 0, 0, 1, 0]
    assert info["action_mask"].tolist() == [1, 0, 0, 1, 0, 1]
    assert maze.step(5)[4]["action_mask"].tolist() == [0, 1, 0, 0, 1, 0]


def test_starts_are_uniform_over_the_rooms_but_the_goal():
    maze = RoomMaze()
    maze.reset(seed=0)
    counts = sum(maze.reset()[0] for _ in range(2000))
    assert counts[5] == 0
    np.testing.assert_allclose(counts[:5], 400, atol=60)


def test_the_time_limit_is_fifty_steps():
    maze = gymnasium.make(MAZE)
    maze.reset(options={"start": 0})
    assert [maze.step(0)[3] for _ in range(50)] == [False] * 49 + [True]


def test_own_matrix_and_goal():
    maze = RoomMaze([[-1, -1, -1], [7, -1, 0], [-3, 2, -1]], goal=0)
    assert maze.start_rooms == [1, 2]
    assert maze.get_action_meanings() == ["room 0", "room 1", "room 2"]
    assert move(maze, 2, 0) == (2, -3, False)
    assert move(maze, 2, 1) == (1, 2, False)
    assert move(maze, 1, 0) == (0, 7, True)
    assert maze.doors[0].tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rewards": [[0, 1], [0]]}, "`rewards` must be a square"),
        ({"rewards": [[0, 1, 1], [0, 1, 1]]}, "`rewards` must be a square"),
        ({"rewards": "maze"}, "`rewards` must be a square"),
        ({"rewards": [[0, float("nan")], [0, 0]]}, r"rewards\[0\]\[1\]"),
        ({"rewards": [[-1, -1], [0, 0]]}, "room 0 no door"),
        ({"rewards": [[0, -1], [0, 0]]}, "no door into the `goal`"),
        ({"goal": 6}, "`goal`"),
        ({"wall_ends_episode": "no"}, "`wall_ends_episode`"),
        ({"render_mode": "ansi"}, "`render_mode`"),
        ({"reward": 1}, "did you mean 'rewards'"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(UserError, match=message):
        RoomMaze(**options)


@pytest.mark.parametrize(("start", "action"), [(5, 0), (6, 0), (0, -1), (0, 6)])
def test_a_bad_start_or_action_is_refused(start, action):
    with pytest.raises(UserError, match="action" if start == 0 else "`start`"):
        move(RoomMaze(), start, action)


@pytest.mark.parametrize("rewards", [None, np.triu(np.ones((8, 8))) - 0.5])
def test_the_agent_is_drawn_in_a_different_place_for_each_room(rewards):
    maze = RoomMaze(rewards, render_mode="rgb_array")
    discs = []
    for room in maze.start_rooms:
        maze.reset(options={"start": room})
        discs.append((maze.render() == (0, 0, 255)).all(axis=2))
    assert all(disc.any() for disc in discs)
    assert np.sum(discs, axis=0).max() == 1
