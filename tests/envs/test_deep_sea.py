import itertools

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from qsweep.envs.deep_sea import DeepSea


def test_gymnasiums_checker_accepts_it():
    check_env(gymnasium.make("qsweep/DeepSea-v0", size=5).unwrapped)


@pytest.mark.parametrize("mapping_seed", [0, 1])
def test_one_of_all_action_sequences_finds_the_treasure(mapping_seed):
    env, returns = DeepSea(6, mapping_seed), {}
    for actions in itertools.product((0, 1), repeat=6):
        env.reset()
        steps = [env.step(action) for action in actions]
        assert [step[2] for step in steps] == [False] * 5 + [True]
        returns[actions] = sum(step[1] for step in steps)
    best, second, *_, worst = sorted(returns, key=returns.get, reverse=True)
    assert [returns[one] for one in (best, second, worst)] == pytest.approx([0.99, 0, -0.05 / 6])
    assert set(best) == {0, 1}
