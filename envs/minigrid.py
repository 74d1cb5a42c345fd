"""A wrapper that makes MiniGrid's observations fit for a small dense network."""

from typing import Any

import gymnasium
import numpy as np

OBJECTS = 11
COLOURS = 6
STATES = 3


class OneHotView(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Keeps the agent's view and drops the mission's text. Its codes are categories, not pixels."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        cells = space["image"].shape[0] * space["image"].shape[1]
        self.observation_space = gymnasium.spaces.MultiDiscrete([OBJECTS, COLOURS, STATES] * cells)

    def observation(self, observation: Any) -> np.ndarray:
        return observation["image"].ravel().astype(np.int64)
