"""CartPole as a user's own environment, which qsweep must step one at a time, in Python."""

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class OwnCartPole(CartPoleEnv):
    pass


gymnasium.register("OwnCartPole-v0", OwnCartPole, max_episode_steps=500)
