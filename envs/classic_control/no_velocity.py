"""CartPole without its velocities, which an agent must work out from what it remembers."""

from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TransformObservation

from qsweep.envs.classic_control.vector import POSITIONS


def make_cartpole(**kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Gymnasium's CartPole, observed only by the cart's position and the pole's angle."""
    env = CartPoleEnv(**kwargs)
    full_space: Any = env.observation_space
    space = gymnasium.spaces.Box(full_space.low[POSITIONS], full_space.high[POSITIONS])
    return TransformObservation(env, lambda observation: observation[POSITIONS], space)
