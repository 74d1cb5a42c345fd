import gymnasium
import numpy as np
import pytest

from qsweep.envs.catalogue import Environment
from qsweep.envs.classic_control import ControlGames
from qsweep.envs.games import SOLO

SLOTS = 4
# Pushing along a speed swings the car and the pendulum up, so that episodes really terminate.
SPEED = {"MountainCar-v0": 1, "Acrobot-v1": 5}


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("env_id", ["CartPole-v1", *SPEED])
def test_trajectories_are_gymnasiums_to_the_bit(env_id, scaled):
    games = Environment(env_id, {"max_episode_steps": 150}, scaled).make_games(SLOTS)
    assert isinstance(games, ControlGames)
    encode = games.spec.teams[SOLO].encoder
    singles = [gymnasium.make(env_id, max_episode_steps=150) for _ in range(SLOTS)]
    luck, endings = np.random.default_rng(0), set()
    games.reset(np.arange(SLOTS), np.arange(SLOTS))
    seen = [single.reset(seed=slot)[0] for slot, single in enumerate(singles)]
    for step in range(400):
        np.testing.assert_array_equal(
            games.observe()[SOLO].observation[:, 0], [encode(one) for one in seen]
        )
        actions = luck.integers(singles[0].action_space.n, size=SLOTS)
        if env_id in SPEED:
            actions[:2] = [2 * (one[SPEED[env_id]] > 0) for one in seen[:2]]
        else:
            actions[0] = seen[0][2] + seen[0][3] > 0
        outcome = games.step({SOLO: actions[:, None]})
        for slot, single in enumerate(singles):
            seen[slot], reward, terminated, truncated, _ = single.step(int(actions[slot]))
            assert outcome.rewards[SOLO][slot, 0] == reward
            assert outcome.terminated[SOLO][slot, 0] == terminated
            assert outcome.truncated[slot] == (truncated and not terminated)
            if terminated or truncated:
                endings.add(terminated)
                games.reset(np.array([slot]), np.array([step]))
                seen[slot] = single.reset(seed=step)[0]
    assert endings == {True, False}
