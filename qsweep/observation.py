"""The observation that environments give and agents take."""

from typing import NamedTuple

import numpy as np


class Observation(NamedTuple):
    """What one team sees in each of a vector of environments.

    There is one row for each agent in each environment: first all agents of environment 0, then
    those of environment 1, and so on. With a single agent, a row is simply an environment.
    """

    values: np.ndarray
    """[row, ...], encoded for a network."""
    mask: np.ndarray | None = None
    """[row, action] bool, with at least one allowed action in each row."""
    alive: np.ndarray | None = None
    """[row] bool, in a game whose agents can leave before the episode ends."""
    state: np.ndarray | None = None
    """[env, feature] float32, the global state that a mixer reads."""
