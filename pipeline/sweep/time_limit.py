"""`sweep.max_minutes`, which decides only whether a run may still start, and never which run."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence

from qsweep.pipeline.sweep.points import Point, name_of

SECONDS_TO_FINISH = 5.0
"""The time that is kept for the charts and the files."""
SCORINGS_TO_FINISH = 15
"""How many policies are played once more at the end: the winner's, and some baselines."""
SEEDS_FOR_AN_INTERVAL = 5


class TimeLimit:
    """The command's deadline, and forecasts from how long its runs have taken."""

    def __init__(self, minutes: float | None = None) -> None:
        self._seconds = 60 * (minutes or math.inf)
        self._deadline = time.monotonic() + self._seconds
        self.reserve: Callable[[], float] = lambda: 0.0
        """A function that gives the seconds to keep free for the winner's test."""
        self._is_reached = False
        self._admitted: list[Callable[[], bool]] = []
        self._runs: dict[str, dict[str, float]] = {}
        """The seconds of each run that has ended, by its point's name and its key."""
        self._costs: dict[str, float] = {}
        self._scoring_seconds: deque[float] = deque(maxlen=5)

    def note_run(self, point: Point, key: str, seconds: float, cost: float) -> None:
        """Take note of a run that has ended. `cost` is its share of a run of the start."""
        self._runs.setdefault(name_of(point), {}).setdefault(key, seconds)
        self._costs[key] = cost

    def note_scoring(self, seconds: float) -> None:
        """Take note of the time that a run took besides its training."""
        self._scoring_seconds.append(seconds)

    def seconds_for(self, cost: float, point: Point | None = None) -> float:
        """How long one worker takes for runs of this cost, by the point's own if it has any."""
        own = self._runs.get(name_of(point)) if point is not None else None
        runs = own or {key: each for runs in self._runs.values() for key, each in runs.items()}
        total_cost = sum(self._costs[key] for key in runs)
        return cost * sum(runs.values()) / total_cost if total_cost else 0.0

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def share_for_test(self, runs: Sequence[float], seeds: int, workers: int) -> float:
        """The seconds to keep for the test, which loses seeds where time is short.

        Args:
            runs: The seconds of each run that one test seed needs.
        """

        def seconds_for(count: int) -> float:
            return sum(math.ceil(count / workers) * run for run in runs)

        least = seconds_for(min(seeds, SEEDS_FOR_AN_INTERVAL))
        wanted = min(seconds_for(seeds), max(least, self._seconds / 4))
        return min(wanted, self._seconds / 2)

    def has_room_for(self, seconds: float) -> bool:
        """Whether work of this length would end in time for all that must follow it."""
        if math.isinf(self._seconds):
            return True
        scoring = statistics.median_low(self._scoring_seconds or [0])
        finishing = SECONDS_TO_FINISH + SCORINGS_TO_FINISH * scoring
        return seconds + self.reserve() + finishing <= self.seconds_left

    def admits(self, seconds: float, has_failed: Callable[[], bool]) -> bool:
        """Whether the next proposal may start. After one that may not, no other may either.

        The first always may, so that every call of the command makes progress. A failure is not
        stored, and so is no progress.

        Args:
            has_failed: Tells later whether this proposal has failed.
        """
        is_first = all(failed() for failed in self._admitted)
        self._is_reached |= not (is_first or self.has_room_for(seconds))
        if not self._is_reached:
            self._admitted.append(has_failed)
        return not self._is_reached

    def begin_test(self) -> None:
        """Release the time that was kept for the test."""
        self.reserve = lambda: 0.0
        self._is_reached = False
