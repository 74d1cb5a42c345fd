"""Novelty: a bonus of one over the root of how often a state was seen (Bellemare et al. 2016).

Values are standardised and rounded, so that they count alike in any units. A state then counts in
two *cells*: one for all of its values together, and one for its rarest value alone. The first
tells small states apart. The second still says something where no whole state ever comes twice.
"""
import os
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models import schedules
from qsweep.models.batches import TaskSpec
from qsweep.models.running_statistics import add_values, standardised
from qsweep.models.scaling import ObservationScale
from qsweep.models.schedules import Clock

FADES_BY = float(os.environ.get("FADE", 0.7))
"""The share of the budget after which there is no bonus."""
CELLS_A_STATE = 2
HASHED_CELLS = 2**19
"""How many counts whole states share."""
LEVELS = 32
"""How many different numbers a value is rounded to."""
LEVELS_A_DEVIATION = 4
AVERAGED_STEPS = 2000
"""The usual bonus is a running mean over about this many steps."""
CENTRE = float(os.environ.get("CENTRE", 1))
NORM = float(os.environ.get("NORM", 0))

Bonus = tuple[np.ndarray, float, float]
"""Each cell's count, the usual rarity of a state, and the reward for each unit above that."""


def cell_count(task: TaskSpec) -> int:
    """How many cells a task's states are counted in."""
    return HASHED_CELLS + LEVELS * math.prod(task.observation_shape)


class Novelty:
    """The counts of the states that one team has reached."""

    def __init__(self, task: TaskSpec, weight: float) -> None:
        self._weight = weight
        size = math.prod(task.observation_shape)
        needs_scale = not (task.pixels or task.only_flags)
        self._scale = ObservationScale.of(size, [(0, size)]) if needs_scale else None
        self._levels_a_unit = LEVELS / 512 if task.pixels else float(LEVELS_A_DEVIATION)
        self._counts = np.zeros(cell_count(task), np.float32)
        self._usual = np.zeros(2)
        """The running mean of the states' rarity, and how many states it has seen."""

    def visit(self, observations: np.ndarray) -> np.ndarray:
        """Count these observations, and return their [row, 2] cells."""
        values = observations.reshape(len(observations), -1)
        if self._scale:
            add_values(values, *self._scale)
            values = standardised(values, self._scale)
        return _visit(values, self._levels_a_unit, self._counts, self._usual)

    def bonus(self, clock: Clock, reward_factor: float) -> Bonus | None:
        """The bonus at this point of the run, in the task's units, or None once it has faded.

        A state of the usual rarity gets none. A bonus for every state would pay the agent to keep
        its episodes from ending.
        """
        remaining = schedules.remaining("linear", clock.progress / FADES_BY)
        if not remaining:
            return None
        usual = self._usual.item(0)
        return self._counts, CENTRE * usual, self._weight * remaining / reward_factor / usual**NORM

    def get_state(self) -> dict[str, Any]:
        """The live arrays, for a checkpoint."""
        scale = self._scale._asdict() if self._scale else {}
        return {"counts": self._counts, "usual": self._usual, **scale}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        for name, array in self.get_state().items():
            array[...] = state[name]


@kernel
def _visit(
    values: np.ndarray, levels_a_unit: float, counts: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """Add each row of values to `counts` and `usual`, and return its cells."""
    cells = np.empty((len(values), CELLS_A_STATE), np.int32)
    for row in range(len(values)):
        digest = np.uint64(0)
        rarest = -1
        for j in range(values.shape[1]):
            position = values[row, j] * levels_a_unit + LEVELS / 2 + 0.5
            level = int(min(max(position, 0), LEVELS - 1))
            digest = digest * np.uint64(0x9E3779B97F4A7C15) + np.uint64(level)
            cell = HASHED_CELLS + j * LEVELS + level
            counts[cell] += 1
            if rarest < 0 or counts[cell] < counts[rarest]:
                rarest = cell
        # The high bits of a product depend on all the bits of its factors.
        digest = (digest ^ (digest >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        whole = np.int64(digest >> np.uint64(32)) % HASHED_CELLS
        counts[whole] += 1
        cells[row, 0] = whole
        cells[row, 1] = rarest
        usual[1] = min(usual[1] + 1, AVERAGED_STEPS)
        usual[0] += (_rarity(counts, cells, row) - usual[0]) / usual[1]
    return cells


@kernel
def _rarity(counts: np.ndarray, cells: np.ndarray, row: int) -> float:
    """The mean, over one row's cells, of one over the root of the count."""
    return (1 / math.sqrt(counts[cells[row, 0]]) + 1 / math.sqrt(counts[cells[row, 1]])) / 2


@kernel
def bonus_of(bonus: Bonus, cells: np.ndarray, row: int) -> float:
    """The bonus for reaching the state in one row of `cells`, by the present counts."""
    counts, usual, weight = bonus
    return weight * (_rarity(counts, cells, row) - usual)


@kernel
def bonuses(bonus: Bonus, cells: np.ndarray) -> np.ndarray:
    """The `bonus_of` every row."""
    result = np.empty(len(cells))
    for row in range(len(cells)):
        result[row] = bonus_of(bonus, cells, row)
    return result
