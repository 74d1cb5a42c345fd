"""Finding an episode that is stuck in a short cycle, and the totals that it would end with."""

import zlib
from collections import deque
from collections.abc import Iterable

import numpy as np

MAX_PERIOD = 100
"""The most steps of a cycle that counts as short."""
SEARCHED_STEPS = 2 * MAX_PERIOD
"""The steps in which a cycle is looked for. Any short one goes round twice in them."""
RESTING_STEPS = 800
"""The steps between two searches, which cost nothing."""
MARKS = 8
"""The number of readings that must lie on a line, for a metric to be continued along it."""


def checksum(parts: Iterable[np.ndarray], env: int) -> int:
    """A checksum of one environment's row in each of these [env, value] arrays."""
    result = 0
    for part in parts:
        row = part[env]
        # The actions of a continuous rule are objects, whose bytes would be their addresses.
        data = repr(row.tolist()).encode() if row.dtype.hasobject else row.tobytes()
        result = zlib.crc32(data, result)
    return result


class CycleWatch:
    """Follows one episode's steps, as checksums, and finds any short cycle that they go round.

    It searches only now and then. Once it has found a cycle, it checks every step against that.

    Args:
        cap: The step at which the episode would be cut off.
        patience: The steps for which a cycle must have held, for the episode to be stuck.
    """

    def __init__(self, cap: int, patience: float) -> None:
        self._cap = cap
        self._patience = patience
        self.wakes_at = SEARCHED_STEPS + 1
        """The first step that `add` needs. Most episodes have ended by then."""
        self._searched: list[int] = []
        self._cycle: list[int] = []
        self._stride = 0
        """The steps between two marks, which are a whole number of rounds."""
        self._marks: deque[tuple[dict[str, float], dict[str, float]]] = deque(maxlen=MARKS)
        self._marked_at = 0

    @property
    def is_in_cycle(self) -> bool:
        return bool(self._cycle)

    def add(self, step: int, step_checksum: int) -> bool:
        """Take in a step from `wakes_at` on, and say whether `mark` is due.

        A mark is due only where whole rounds of the cycle are left until the cap.
        """
        cycle = self._cycle
        if cycle and step_checksum == cycle[(step - self.wakes_at) % len(cycle)]:
            return (self._cap - step) % self._stride == 0
        if cycle:
            self._cycle = []
            self._marks.clear()
            self.wakes_at = step + 1
            return False
        self._searched.append(step_checksum)
        if len(self._searched) == SEARCHED_STEPS:
            self._search(step)
        return False

    def _search(self, step: int) -> None:
        searched = self._searched
        self._searched = []
        for period in range(1, MAX_PERIOD + 1):
            if searched[period] == searched[0] and searched[period:] == searched[:-period]:
                self._cycle = searched[:period]
                self._stride = MAX_PERIOD // period * period
                return
        # The last steps are searched too, so that a cut can be put down to a cycle.
        last_search = max(self._cap - SEARCHED_STEPS, step)
        self.wakes_at = min(step + RESTING_STEPS, last_search) + 1

    def mark(self, step: int, returns: dict[str, float], metrics: dict[str, float]) -> bool:
        """Note each team's return so far and the game's metrics, and say whether it is stuck.

        It is not while a metric changes by uneven amounts, since its last value cannot be told.
        """
        self._marks.append((returns, metrics))
        self._marked_at = step
        if step - self.wakes_at + 1 < self._patience or len(self._marks) < MARKS:
            return False
        readings = np.array([list(metrics.values()) for _, metrics in self._marks])
        rounding = 1e-12 * abs(readings).max(0)
        return bool((np.ptp(np.diff(readings, axis=0), axis=0) <= rounding).all())

    def at_cap(self) -> tuple[dict[str, float], ...]:
        """The returns and the metrics that the episode would have at the cap."""
        strides_left = (self._cap - self._marked_at) // self._stride
        factor = strides_left / (len(self._marks) - 1)
        return tuple(
            {name: value + (value - first[name]) * factor for name, value in last.items()}
            for first, last in zip(self._marks[0], self._marks[-1], strict=True)
        )
