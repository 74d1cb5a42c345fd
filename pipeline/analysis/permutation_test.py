"""The shifts between two agents' scores that a permutation test cannot rule out.

Unlike a bootstrap, such a test keeps its error rate with few seeds, ties and any shape of scores.
SciPy's gives no interval, and cannot permute within each task.
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]

WINSORISED_SHARE = 0.15
"""Of a task's runs at each end, which then count as the nearest other run does."""
MAX_PERMUTATIONS, MIN_PERMUTATIONS, MAX_ENTRIES = 20_000, 500, 4_000_000
MIN_PAIRS = 8
"""With fewer, so few swaps are possible that pairing would cost more than it gains."""
HALVINGS = 30


def plausible_shifts(
    ours: Sequence[Scores], theirs: Sequence[Scores], error_rate: float, paired: bool
) -> tuple[float, float] | None:
    """The lowest and highest amount by which `ours` may lie above `theirs`, on every task.

    It is None if there are too few runs to rule any out. With `paired`, runs in the same place
    have shared their luck, so only they are swapped.
    """
    sizes = [(len(a), len(b)) for a, b in zip(ours, theirs, strict=True)]
    contrasts = _contrasts(sizes, paired and sum(size for size, _ in sizes) >= MIN_PAIRS)
    if 1 / len(contrasts) > error_rate:
        return None

    def pooled(shift: float) -> list[Scores]:
        return [_winsorised(np.append(a - shift, b)) for a, b in zip(ours, theirs, strict=True)]

    # Each task counts equally, whatever its units. One in which all runs tie says nothing.
    spreads = np.array([task.std() if np.ptp(task) else np.inf for task in pooled(0)])
    weights = 1 / spreads if np.isfinite(spreads).any() else np.ones(len(spreads))

    def is_beyond(shift: float, sign: int) -> bool:
        """Whether `ours` lie further that way than this shift explains."""
        tasks = zip(weights, pooled(shift), strict=True)
        scores = np.concatenate([weight * (task - task[0]) for weight, task in tasks])
        statistics = sign * (contrasts @ scores)
        return np.mean(statistics >= statistics[0] - 1e-11 * np.abs(scores).max()) <= error_rate

    span = 2 * max(np.ptp(np.append(a, b)) for a, b in zip(ours, theirs, strict=True))
    low = _last_true(lambda shift: is_beyond(shift, 1), span)
    return low, -_last_true(lambda shift: is_beyond(-shift, -1), span)


def _last_true(holds: Callable[[float], bool], span: float) -> float:
    """A bisection from 0, so that the result is above 0 only if the test at 0 says so."""
    low, high = (0.0, span) if holds(0) else (-span, 0.0)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    # The last digits depend on the CPU's order of summing.
    return float(round(low / span, 6) * span + 0.0) if span else 0.0


def _winsorised(scores: Scores) -> Scores:
    ordered, cut = np.sort(scores), int(WINSORISED_SHARE * len(scores))
    return scores.clip(ordered[cut], ordered[-1 - cut])


def _contrasts(sizes: Sequence[tuple[int, int]], paired: bool) -> Scores:
    """For each relabelling, the real one first, the weights that give the difference of means."""
    runs = sum(map(sum, sizes))
    most = int(np.clip(MAX_ENTRIES // runs, MIN_PERMUTATIONS, MAX_PERMUTATIONS))
    ways = math.prod(2**a if paired else math.comb(a + b, a) for a, b in sizes)
    if ways <= most:
        by_task = [_all_labels(a, b, paired) for a, b in sizes]
        labels = np.array([np.concatenate(choice) for choice in product(*by_task)])
    else:
        generator, columns = np.random.default_rng(0), []
        for a, b in sizes:
            real = np.tile(np.arange(a + b) < a, (most, 1))
            swapped = np.tile(generator.random((most, a)) < 0.5, 2)
            columns.append(real ^ swapped if paired else generator.permuted(real, axis=1))
            columns[-1][0] = real[0]
        labels = np.hstack(columns)
    ours, theirs = np.repeat(sizes, [a + b for a, b in sizes], axis=0).T
    return np.where(labels, 1 / ours, -1 / theirs)


def _all_labels(ours: int, theirs: int, paired: bool) -> list[NDArray[np.bool_]]:
    if paired:
        return [
            np.append(kept, np.logical_not(kept)) for kept in product((True, False), repeat=ours)
        ]
    places, chosen = np.arange(ours + theirs), list(combinations(range(ours + theirs), ours))
    return list((places[:, None] == np.array(chosen)[:, None]).any(2))
