"""A queue that takes steps from some of the environments, and gives out one for every row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]
"""The parts of some steps by name, each with a row for each step."""


class StepQueue:
    """Lines up the steps of environments that do not all take one each time.

    A row gives out one whole episode in order, and then goes on with the oldest that no row has
    taken, of whichever environment. So no environment gets ever further ahead of a row, and what
    waits here is bounded by the length of an episode for each of them.

    Each step lies in a *place*, and leads to the place of its episode's next step.
    """

    def __init__(self, envs: int) -> None:
        self._columns: Columns = {}
        self._is_taken = np.ones(envs, bool)
        """Flags the places that hold a step, or are kept for one."""
        self._is_filled = np.zeros(envs, bool)
        self._following = np.zeros(envs, np.int64)
        self._writing = np.arange(envs)
        """The place of each environment's next step."""
        self._reading = np.arange(envs)
        """The place of each row's next step."""
        self._starts: list[int] = []
        """The first places of the episodes that no row has taken, oldest first."""

    @property
    def is_ready(self) -> bool:
        """Whether every row has a step to give out."""
        return bool(self._is_filled[self._reading].all())

    def add(self, steps: Columns, has_stepped: np.ndarray) -> None:
        """Add the steps of the flagged environments. The column `done` ends their episodes."""
        places = self._writing[has_stepped]
        following = self._free_places(len(places))
        for name, values in steps.items():
            if name not in self._columns:
                shape = (len(self._is_taken), *values.shape[1:])
                self._columns[name] = np.zeros(shape, values.dtype)
            self._columns[name][places] = values[has_stepped]
        self._is_filled[places] = True
        self._following[places] = following
        self._writing[has_stepped] = following
        self._starts += following[steps["done"][has_stepped]].tolist()

    def _free_places(self, count: int) -> np.ndarray:
        if len(self._is_taken) - np.count_nonzero(self._is_taken) < count:
            self._columns = {name: _doubled(values) for name, values in self._columns.items()}
            self._is_taken = _doubled(self._is_taken)
            self._is_filled = _doubled(self._is_filled)
            self._following = _doubled(self._following)
        places = np.flatnonzero(~self._is_taken)[:count]
        self._is_taken[places] = True
        return places

    def take(self) -> Columns:
        """Remove and return each row's next step. The queue must be ready."""
        places = self._reading
        steps = {name: values.take(places, 0) for name, values in self._columns.items()}
        self._is_taken[places] = False
        self._is_filled[places] = False
        self._reading = self._following[places]
        if ended := np.count_nonzero(steps["done"]):
            self._reading[steps["done"]] = self._starts[:ended]
            del self._starts[:ended]
        return steps

    def get_state(self) -> dict[str, Any]:
        """The waiting steps and their order, with live arrays, for a checkpoint."""
        return {
            "columns": self._columns,
            "is_taken": self._is_taken,
            "is_filled": self._is_filled,
            "following": self._following,
            "writing": self._writing,
            "reading": self._reading,
            "starts": self._starts,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        self._columns = {name: values.copy() for name, values in state["columns"].items()}
        self._is_taken = state["is_taken"].copy()
        self._is_filled = state["is_filled"].copy()
        self._following = state["following"].copy()
        self._writing = state["writing"].copy()
        self._reading = state["reading"].copy()
        self._starts = list(state["starts"])


def _doubled(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, np.zeros_like(values)])
