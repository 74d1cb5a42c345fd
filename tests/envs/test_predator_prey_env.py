"""The PettingZoo face, the options and the drawings."""

import os
import subprocess
import sys

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from qsweep.envs.canvas import pygame
from qsweep.envs.predator_prey import parallel_env
from qsweep.envs.predator_prey.vector import PredatorPreyVectorEnv
from qsweep.errors import UserError

RED, BLUE, WHITE, BLACK = [255, 0, 0], [0, 0, 255], [255, 255, 255], [0, 0, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options", [{}, {"img_mode": True, "size": 4, "prey": 2, "communication_bits": 2}]
)
def test_passes_pettingzoos_tests(options):
    parallel_api_test(parallel_env(**options))
    parallel_seed_test(lambda: parallel_env(**options))


@pytest.mark.parametrize(
    ("options", "predator", "prey"),
    [({}, (4, 11), (4, 11)), ({"img_mode": True}, (4, 4, 5, 5), (4, 3, 5, 5))],
)
def test_default_spaces(options, predator, prey):
    env = parallel_env(**options)
    observations, _ = env.reset(seed=0)
    assert env.agents == ["predator_0", "predator_1", "predator_2", "prey_0"]
    assert [observations[agent].shape for agent in env.agents] == [predator] * 3 + [prey]
    assert all(observations[agent] in env.observation_space(agent) for agent in env.agents)
    assert env.state() in env.state_space


def test_a_reset_without_a_seed_continues_the_generator():
    def starts():
        env = parallel_env()
        return [env.reset(seed=seed)[0]["prey_0"].tolist() for seed in (1, None)]

    first, second = starts()
    assert first != second
    assert starts() == [first, second]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vision": 4}, "`vision` must be odd"),
        ({"size": 2, "predator": 4}, "`predator` . `prey` is 5 agents"),
        ({"size": 10**6}, "`size`"),
        ({"size": 7.5}, "`size`"),
        ({"prey": 0}, "`prey`"),
        ({"predator": True}, "`predator`"),
        ({"communication_bits": 9}, "`communication_bits`"),
        ({"history_length": 33}, "`history_length`"),
        ({"episode_length": 0}, "`episode_length`"),
        ({"cooperate": float("nan")}, "`cooperate`"),
        ({"living_reward": "-1"}, "`living_reward`"),
        ({"img_mode": "yes"}, "`img_mode`"),
        ({"render_mode": "ansi"}, "`render_mode`"),
        ({"predators": 2}, "did you mean 'predator'"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(UserError, match=message):
        parallel_env(**options)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"predator_0": 0}, "given for prey_0"),
        ({"predator_0": 5, "prey_0": 0}, "predator_0 must be"),
        ({"predator_0": 1.5, "prey_0": 0}, "predator_0 must be"),
        ({"predator_0": 0, "prey_0": 0, "prey_1": 0}, "no agent 'prey_1'"),
    ],
)
def test_bad_actions_are_refused_by_agent(actions, message):
    env = parallel_env(predator=1)
    env.reset(seed=0)
    with pytest.raises(UserError, match=message):
        env.step(actions)


def test_stepping_a_finished_episode_raises():
    env = parallel_env(episode_length=1)
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 4))
    with pytest.raises(UserError, match="reset"):
        env.step({})


def test_the_image_shows_the_board_and_each_predators_window():
    games = PredatorPreyVectorEnv(2, {"predator": 2})
    games.start_on(np.array([1]), np.array([[12, 24, 23]]))
    image = games.render(1)
    assert image.shape == (500, 666, 3)
    assert image[75, 110].tolist() == BLUE
    assert image[54, 104].tolist() == WHITE
    assert image[104, 154].tolist() == RED
    assert image[50, 7].tolist() == BLACK
    # Predator 0 has the prey one down and one right, and predator 1 has it one left.
    assert image[121, 609].tolist() == RED
    assert image[260, 556].tolist() == RED

    actions = {"predator": np.array([[4, 4], [4, 2]]), "prey": np.array([[4], [4]])}
    games.step(actions, running=np.array([False, True]))
    assert games.render(1)[125, 160].tolist() == RED


def test_the_window_shows_the_array_and_can_be_closed():
    shown, drawn = parallel_env(render_mode="human"), parallel_env(render_mode="rgb_array")
    shown.reset(seed=0)
    drawn.reset(seed=0)
    screen = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert screen.shape == (500, 500, 3)
    np.testing.assert_array_equal(screen, drawn.render())
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    shown.render()
    shown.render()
    assert not pygame.display.get_init()
    shown.close()


def test_pygame_loads_late_and_silently_and_needs_no_display():
    program = """
import sys
from qsweep.envs.maze import RoomMaze
maze = RoomMaze(render_mode="rgb_array")
from qsweep.envs.predator_prey import parallel_env
env = parallel_env(render_mode="rgb_array")
env.reset()
assert "pygame" not in sys.modules and "torch" not in sys.modules
import os
os.environ.pop("PYGAME_HIDE_SUPPORT_PROMPT", None)
env.render(), maze.render()
"""
    variables = {**os.environ, "SDL_VIDEODRIVER": "absent"}
    result = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert (result.returncode, result.stdout) == (0, b""), result.stderr
