"""The points that a race considers: bold changes of the start, then moves near the best so far."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qsweep.pipeline.config.space import GAMMA
from qsweep.pipeline.sweep import axes
from qsweep.pipeline.sweep.points import (
    BINS,
    HIDDEN,
    HISTORY,
    LEARNING_RATE,
    MAX_HOLD_KEY,
    N_STEP,
    NOVELTY,
    STEPS,
    UPDATES,
    Point,
    Points,
    changes,
)

SHORT_RUN = 1 / 4
"""The share of its steps that a first look at a change gets."""
RANDOM_MOVES = 96
"""How many moves of several keys are drawn for each proposal."""
MOST_KEYS_IN_A_MOVE = 3


class Moves:
    """Makes points that lie in the space, from the points that have been tried."""

    def __init__(self, points: Points) -> None:
        self._points = points
        self.space = points.searched()
        start = points.start_values(self.space)
        self._home = {
            key: axes.nearest(key, dimension, start.get(key))
            for key, dimension in self.space.items()
        }
        """The value of each key that is nearest to the starting params'."""

    def inside(self, values: Mapping[str, Any]) -> Point:
        """The point of the space that is nearest to the starting params with these values."""
        inside = {
            key: axes.nearest(key, self.space[key], value)
            for key, value in values.items()
            if key in self.space
        }
        return self._point(inside)

    def _point(self, values: Mapping[str, Any]) -> Point:
        """The point with these values of the space, and with any other key where it started."""
        return self._points.draw({**self._home, **values}.__getitem__)

    def with_steps(self, point: Point, factor: float) -> Point:
        """The point with a multiple of its steps, as far as the space allows that."""
        if STEPS not in point:
            return point
        return self.inside(point | {STEPS: round(factor * point[STEPS])})

    def screening(self, length: float = SHORT_RUN) -> list[Point]:
        """The start, and then the start with each of the changes that most often rescue a task.

        There are none if the steps cannot be shortened, since full runs are too dear for this.

        Args:
            length: The runs' steps, as a multiple of the start's.
        """
        home = self._point({})
        if self.with_steps(home, SHORT_RUN) == home:
            return []
        plain = self.with_steps(home, length)
        bold = [{key: value} for key, value in self._bold_changes() if key in self.space]
        return [plain, *(self.inside(plain | change) for change in bold)]

    def _bold_changes(self) -> Iterator[tuple[str, Any]]:
        home = self._home
        is_short_sighted = axes.is_number(home.get(GAMMA)) and home[GAMMA] <= 0.9
        yield GAMMA, 0.99 if is_short_sighted else 0.5
        yield HISTORY, 0 if home.get(HISTORY) else 4
        yield NOVELTY, 0 if home.get(NOVELTY) else 1
        yield N_STEP, 1
        yield MAX_HOLD_KEY, 1
        for key, factor in ((LEARNING_RATE, 1 / 4), (LEARNING_RATE, 3), (UPDATES, 4), (BINS, 2)):
            if axes.is_number(home.get(key)):
                yield key, factor * home[key]
        yield HIDDEN, [2 * width for width in home.get(HIDDEN, ())]

    def near(
        self, leaders: Sequence[Point], donors: Sequence[Point], random: np.random.Generator
    ) -> Iterator[Point]:
        """Yield points near the leaders, some of them more than once.

        Args:
            leaders: The best few points so far, best first.
            donors: The points whose changes to the start are worth adding to the best one.
        """
        parents = [self.inside(leader) for leader in leaders]
        moves = [self._moves_of(parent) for parent in parents]
        best = parents[0]
        yield best
        changed = [best | {key: value} for key, values in moves[0].items() for value in values]
        yield from map(self._point, changed)
        for other in map(self.inside, donors):
            donated = changes(other, self._home)
            donated.pop(STEPS, None)
            yield self._point(best | donated)
        for index in random.integers(len(parents), size=RANDOM_MOVES):
            keys = list(moves[index])
            count = min(random.integers(2, MOST_KEYS_IN_A_MOVE + 1), len(keys))
            values = dict(parents[index])
            for number in random.permutation(len(keys))[:count]:
                options = moves[index][keys[number]]
                values[keys[number]] = options[random.integers(len(options))]
            yield self._point(values)

    def _moves_of(self, point: Point) -> dict[str, list[Any]]:
        """The values that each of the point's keys can move to, if it has any."""
        moves = {key: axes.neighbours(key, self.space[key], value) for key, value in point.items()}
        return {key: values for key, values in moves.items() if values}
