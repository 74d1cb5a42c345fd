"""Novelty: a bonus of one over the root of how often a state was seen (Bellemare et al. 2016).

Values are standardised and rounded, so that they count alike in any units. A state then counts in
two *cells*: one for all of its values together, and one for its rarest value alone. The first
tells small states apart. The second still says something where no whole state ever comes twice.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models import schedules
from qsweep.models.batches import TaskSpec, Transition
from qsweep.models.inputs import standardised
from qsweep.models.running_statistics import add_values
from qsweep.models.scaling import ObservationScale
from qsweep.models.schedules import Clock

FADES_BY = 0.7
"""The share of the budget after which there is no bonus."""
BEFORE_ANY_PAY = 10
"""The factor of the bonus until the first positive reward. Until then, the rewards' scale is that
of the costs alone, and says nothing of what there is to gain."""
CELLS_A_STATE = 2
NO_CELL = -1
"""The cell of an agent that has left its episode, and so reaches no state."""
HASHED_CELLS = 2**19
"""How many counts the whole states share."""
LEVELS = 32
"""How many different numbers a value is rounded to."""
LEVELS_A_DEVIATION = 4.0
LEVELS_A_PIXEL_VALUE = 1 / 16
RARITY_STEPS = 2000
"""The usual rarity is a running mean over about this many steps."""
RETURN_STEPS = 6400
"""The size of the bonuses' returns is a running mean over about this many steps."""
MIXER = 0x9E3779B97F4A7C15
"""An odd number with mixed bits, which hashes by multiplication."""

# These are the places in the array of running means.
VISITS = 0
USUAL_RARITY = 1
MEAN_SQUARE_RETURN = 2

Bonus = tuple[np.ndarray, float, float]
"""Each cell's count, the usual rarity of a state, and the reward for each unit above that."""


def cell_count(task: TaskSpec) -> int:
    """How many cells a task's states are counted in."""
    return HASHED_CELLS + LEVELS * math.prod(task.observation_shape)


class Novelty:
    """The counts of the states that one team has reached.

    Args:
        rows: The team's agents in all environments together.
        weight: The root mean square, in scaled reward, that the bonuses' returns have at first.
    """

    def __init__(self, task: TaskSpec, rows: int, weight: float) -> None:
        self._weight = weight
        size = math.prod(task.observation_shape)
        needs_scale = not (task.pixels or task.only_flags)
        self._scale = ObservationScale.of(size, [(0, size)]) if needs_scale else None
        self._levels_a_unit = LEVELS_A_PIXEL_VALUE if task.pixels else LEVELS_A_DEVIATION
        self._counts = np.zeros(cell_count(task), np.float32)
        self._means = np.zeros(3)
        self._returns = np.zeros(rows)
        """Each row's discounted sum of how much rarer than usual its states were."""
        self._was_paid = np.zeros(1, bool)

    def visit(self, step: Transition, gamma: float) -> np.ndarray:
        """Count the observations that a step has led to, and return their [row, 2] cells."""
        values = step.next_observation.reshape(len(step.reward), -1)
        alive = np.ones(len(values), bool) if step.alive is None else step.alive
        if self._scale:
            add_values(values[alive], *self._scale)
            values = standardised(values, self._scale)
        self._was_paid |= (step.reward > 0).any()
        cells = _visit(values, alive, self._levels_a_unit, self._counts, self._means, self._returns)
        self._returns *= gamma * step.bootstrap
        return cells

    def bonus(self, clock: Clock, reward_factor: float) -> Bonus | None:
        """The bonus at this point of the run, in the task's units, or None if there is none.

        A state of the usual rarity gets nothing, and a commoner one less than that. A bonus for
        every state would pay the agent to keep its episodes from ending.
        """
        remaining = schedules.remaining("linear", clock.progress / FADES_BY)
        _, usual, mean_square_return = self._means.tolist()
        if not (remaining and mean_square_return):
            return None
        weight = self._weight * remaining * (1 if self._was_paid[0] else BEFORE_ANY_PAY)
        return self._counts, usual, weight / (reward_factor * math.sqrt(mean_square_return))

    def get_state(self) -> dict[str, Any]:
        """The live arrays, for a checkpoint."""
        return {
            "counts": self._counts,
            "means": self._means,
            "returns": self._returns,
            "was_paid": self._was_paid,
            **(self._scale._asdict() if self._scale else {}),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        for name, array in self.get_state().items():
            array[...] = state[name]


@kernel
def _visit(
    values: np.ndarray,
    alive: np.ndarray,
    levels_a_unit: float,
    counts: np.ndarray,
    means: np.ndarray,
    returns: np.ndarray,
) -> np.ndarray:
    """Add each row of values to `counts`, `means` and `returns`, and return its cells."""
    cells = np.full((len(values), CELLS_A_STATE), NO_CELL, np.int32)
    for row in range(len(values)):
        if not alive[row]:
            continue
        digest = np.uint64(0)
        rarest = -1
        for j in range(values.shape[1]):
            position = values[row, j] * levels_a_unit + LEVELS / 2 + 0.5
            level = int(min(max(position, 0), LEVELS - 1))
            digest = digest * np.uint64(MIXER) + np.uint64(level)
            cell = HASHED_CELLS + j * LEVELS + level
            counts[cell] += 1
            if rarest < 0 or counts[cell] < counts[rarest]:
                rarest = cell
        # The high bits of a product depend on all the bits of its factors.
        digest = (digest ^ (digest >> np.uint64(32))) * np.uint64(MIXER)
        whole = np.int64(digest >> np.uint64(32)) % HASHED_CELLS
        counts[whole] += 1
        cells[row, 0] = whole
        cells[row, 1] = rarest

        rarity = _rarity(counts, cells, row)
        means[VISITS] += 1
        means[USUAL_RARITY] += (rarity - means[USUAL_RARITY]) / min(means[VISITS], RARITY_STEPS)
        returns[row] += rarity - means[USUAL_RARITY]
        change = returns[row] * returns[row] - means[MEAN_SQUARE_RETURN]
        means[MEAN_SQUARE_RETURN] += change / min(means[VISITS], RETURN_STEPS)
    return cells


@kernel
def _rarity(counts: np.ndarray, cells: np.ndarray, row: int) -> float:
    """The mean, over one row's cells, of one over the root of the count."""
    return (1 / math.sqrt(counts[cells[row, 0]]) + 1 / math.sqrt(counts[cells[row, 1]])) / 2


@kernel
def bonus_of(bonus: Bonus, cells: np.ndarray, row: int) -> float:
    """The bonus for reaching the state in one row of `cells`, by the present counts."""
    counts, usual, weight = bonus
    if cells[row, 0] == NO_CELL:
        return 0.0
    return weight * (_rarity(counts, cells, row) - usual)


@kernel
def bonuses(bonus: Bonus, cells: np.ndarray) -> np.ndarray:
    """The `bonus_of` every row."""
    result = np.empty(len(cells))
    for row in range(len(cells)):
        result[row] = bonus_of(bonus, cells, row)
    return result
