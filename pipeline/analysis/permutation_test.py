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
"""The share of a task's runs, at each end, that count as the nearest other run does."""
MAX_PERMUTATIONS = 20_000
MIN_PERMUTATIONS = 500
MAX_ENTRIES = 4_000_000
"""The budget for permutations times runs, which sets their number between those two limits."""
MIN_PAIRS = 8
"""The fewest runs to pair. Fewer allow so few swaps that pairing costs more than it gains."""
HALVINGS = 30


def plausible_shifts(
    candidate: Sequence[Scores], baseline: Sequence[Scores], error_rate: float, paired: bool
) -> tuple[float, float] | None:
    """The lowest and highest amount by which `candidate` may lie above `baseline`, on every task.

    The result is None if there are too few runs to rule any out.

    Args:
        candidate: An array of scores for each task, as `baseline` is.
        error_rate: The level of the test on each side.
        paired: Whether runs in the same place have shared their luck, so that only they are
            swapped.
    """
    sizes = [(len(a), len(b)) for a, b in zip(candidate, baseline, strict=True)]
    has_enough_pairs = sum(size for size, _ in sizes) >= MIN_PAIRS
    contrasts = _contrasts(sizes, paired and has_enough_pairs)
    if 1 / len(contrasts) > error_rate:
        return None

    def pooled(shift: float) -> list[Scores]:
        return [
            _winsorised(np.append(a - shift, b)) for a, b in zip(candidate, baseline, strict=True)
        ]

    # Each task counts equally, whatever its units. One in which all runs tie says nothing.
    spreads = np.array([task.std() if np.ptp(task) else np.inf for task in pooled(0)])
    weights = 1 / spreads if np.isfinite(spreads).any() else np.ones(len(spreads))

    def is_beyond(shift: float, sign: int) -> bool:
        """Whether `candidate` lies further in the direction of `sign` than this shift explains."""
        tasks = zip(weights, pooled(shift), strict=True)
        scores = np.concatenate([weight * (task - task[0]) for weight, task in tasks])
        statistics = sign * (contrasts @ scores)
        tolerance = 1e-11 * np.abs(scores).max()
        p_value = np.mean(statistics >= statistics[0] - tolerance)
        return p_value <= error_rate

    span = 2 * max(np.ptp(np.append(a, b)) for a, b in zip(candidate, baseline, strict=True))
    low = _last_true(lambda shift: is_beyond(shift, 1), span)
    high = -_last_true(lambda shift: is_beyond(-shift, -1), span)
    return low, high


def _last_true(holds: Callable[[float], bool], span: float) -> float:
    """The highest shift within `span` of 0 for which `holds` is true.

    The bisection starts from 0, so that the result is above 0 only if the test at 0 says so.
    """
    low, high = (0.0, span) if holds(0) else (-span, 0.0)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        if holds(middle):
            low = middle
        else:
            high = middle
    # The last digits depend on the CPU's order of summing.
    return float(round(low / span, 6) * span + 0.0) if span else 0.0


def _winsorised(scores: Scores) -> Scores:
    ordered = np.sort(scores)
    cut = int(WINSORISED_SHARE * len(scores))
    return scores.clip(ordered[cut], ordered[-1 - cut])


def _contrasts(sizes: Sequence[tuple[int, int]], paired: bool) -> Scores:
    """The weights that give the difference of means, in a row for each relabelling.

    The real labelling comes first.
    """
    runs = sum(map(sum, sizes))
    permutations = int(np.clip(MAX_ENTRIES // runs, MIN_PERMUTATIONS, MAX_PERMUTATIONS))
    ways = math.prod(2**a if paired else math.comb(a + b, a) for a, b in sizes)
    if ways <= permutations:
        by_task = [_all_labels(a, b, paired) for a, b in sizes]
        labels = np.array([np.concatenate(choice) for choice in product(*by_task)])
    else:
        generator = np.random.default_rng(0)
        columns = []
        for a, b in sizes:
            real = np.tile(np.arange(a + b) < a, (permutations, 1))
            swapped = np.tile(generator.random((permutations, a)) < 0.5, 2)
            columns.append(real ^ swapped if paired else generator.permuted(real, axis=1))
            columns[-1][0] = real[0]
        labels = np.hstack(columns)
    candidate_runs, baseline_runs = np.repeat(sizes, [a + b for a, b in sizes], axis=0).T
    return np.where(labels, 1 / candidate_runs, -1 / baseline_runs)


def _all_labels(candidate_runs: int, baseline_runs: int, paired: bool) -> list[NDArray[np.bool_]]:
    """Every relabelling of one task's runs, as flags that mark the candidate's."""
    if paired:
        return [
            np.append(kept, np.logical_not(kept))
            for kept in product((True, False), repeat=candidate_runs)
        ]
    runs = candidate_runs + baseline_runs
    places = np.arange(runs)
    chosen = list(combinations(range(runs), candidate_runs))
    return list((places[:, None] == np.array(chosen)[:, None]).any(2))
