import gymnasium
import numpy as np
import pytest

from qsweep.envs.classic_control.seeding import first_draws
from qsweep.envs.classic_control.vector import ClassicControlVectorEnv
from qsweep.envs.registry import EnvFactory
from qsweep.envs.vector import SOLO

ENVS = 4
# Pushing along a speed swings the car and the pendulum up, so that episodes really terminate.
SPEED = {"MountainCar-v0": 1, "Acrobot-v1": 5}


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "qsweep/CartPoleNoVelocity-v1", *SPEED])
def test_trajectories_are_gymnasiums(env_id, scaled):
    envs = EnvFactory(env_id, {"max_episode_steps": 150}, scaled).make_vector(ENVS)
    assert isinstance(envs, ClassicControlVectorEnv)
    encode = envs.spec.teams[SOLO].encoder
    singles = [gymnasium.make(env_id, max_episode_steps=150) for _ in range(ENVS)]
    luck, endings = np.random.default_rng(0), set()
    envs.reset(np.arange(ENVS), np.arange(ENVS))
    seen = [single.reset(seed=env)[0] for env, single in enumerate(singles)]
    for step in range(400):
        np.testing.assert_allclose(
            envs.observe()[SOLO].values, [encode(one) for one in seen], atol=1e-6
        )
        actions = luck.integers(singles[0].action_space.n, size=ENVS)
        if env_id in SPEED:
            actions[:2] = [2 * (one[SPEED[env_id]] > 0) for one in seen[:2]]
        else:
            actions[0] = sum(singles[0].unwrapped.state[2:]) > 0
        result = envs.step({SOLO: actions})
        for env, single in enumerate(singles):
            seen[env], reward, terminated, truncated, _ = single.step(int(actions[env]))
            assert result.rewards[SOLO][env] == reward
            assert result.terminated[SOLO][env] == terminated
            assert result.truncated[env] == (truncated and not terminated)
            if terminated or truncated:
                endings.add(terminated)
                envs.reset(np.array([env]), np.array([step]))
                seen[env] = single.reset(seed=step)[0]
    assert endings == {True, False}


@pytest.mark.parametrize("seed", [0, 1, 2**19, 2**31 - 2, 2**32, 2**63 - 1, *range(1000, 1020)])
def test_a_seed_gives_numpys_first_draws(seed):
    np.testing.assert_array_equal(first_draws(seed, 4), np.random.default_rng(seed).random(4))


@pytest.mark.parametrize("env_id", ["CartPole-v1", *SPEED])
def test_images_are_gymnasiums(env_id):
    envs, single = (
        EnvFactory(env_id).make_vector(2),
        gymnasium.make(env_id, render_mode="rgb_array"),
    )
    envs.reset(np.arange(2), np.array([8, 9]))
    single.reset(seed=9)
    for _ in range(8):
        envs.step({SOLO: np.array([1, 0])})
        single.step(0)
    np.testing.assert_array_equal(envs.render(1), single.render())
