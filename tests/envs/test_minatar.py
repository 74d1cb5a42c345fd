"""MinAtar's games, held to the package's own Gymnasium environment."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from minatar.gym import BaseEnv

import qsweep
from qsweep.envs.adapters.minatar import GAMES, make_minatar
from qsweep.envs.random_play import trace
from qsweep.pipeline.task.task import make_task


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("game", GAMES)
def test_episodes_are_those_of_a_fresh_game_of_the_package(game, version):
    ours, generator = make_minatar(f"MinAtar/{game}-v{version}", {}), np.random.default_rng(0)
    for seed in range(3):
        theirs = BaseEnv(GAMES[game], use_minimal_action_set=bool(version))
        assert ours.action_space == theirs.action_space
        np.testing.assert_equal(ours.reset(seed=seed), theirs.reset(seed=seed))
        for action in generator.integers(ours.action_space.n, size=100):
            np.testing.assert_equal(ours.step(action), theirs.step(action))


@pytest.mark.parametrize("game", GAMES)
def test_the_preset_has_the_papers_network_on_the_games_channels(game):
    config = qsweep.load_config(preset="minatar", overrides={"env.id": f"MinAtar/{game}-v0"})
    task = make_task(config)
    board = task.env.make_single().reset(seed=0)[0]
    encoded = task.spec.teams["agent"].encoder(board)
    np.testing.assert_array_equal(encoded, 255 * board.transpose(2, 0, 1))
    channels = board.shape[2]
    assert task.architectures["agent"].parameters == (9 * channels + 1) * 16 + 1025 * 128 + 129 * 6
    assert task.env.why_not_portable is None
    envs = task.env.make_vector(1)
    assert trace(envs) == trace(envs)


def test_gymnasiums_checker_and_a_wrong_name():
    check_env(make_minatar("MinAtar/Seaquest-v0", {}, "rgb_array"), skip_close_check=True)
    with pytest.raises(qsweep.UserError, match="MinAtar has MinAtar/Asterix-v0"):
        make_minatar("MinAtar/Pong-v0", {})
