"""Wilcoxon's rank-sum test, permuted within each task, and valid with tied scores.

SciPy's exact test takes neither ties nor tasks, and a task with a top score is full of ties.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

_MAX_RUNS_COUNTED_EXACTLY = 120
_PERMUTATIONS = 9_999
_RUNS_PER_BATCH = 200


def rank_test(
    ours: Sequence[NDArray[np.float64]], theirs: Sequence[NDArray[np.float64]]
) -> tuple[float, float]:
    """The chances that shuffled labels would rank `ours` at least this high, and this low."""
    tasks = [
        (doubled_ranks(np.concatenate([a, b])), len(a)) for a, b in zip(ours, theirs, strict=True)
    ]
    observed = sum(int(ranks[:count].sum()) for ranks, count in tasks)
    if sum(len(ranks) for ranks, _ in tasks) <= _MAX_RUNS_COUNTED_EXACTLY:
        ways = reduce(np.convolve, (_ways_to_sum(ranks, count) for ranks, count in tasks))
        total = ways.sum()
        return float(ways[observed:].sum() / total), float(ways[: observed + 1].sum() / total)
    generator = np.random.default_rng(0)
    sums = np.zeros(_PERMUTATIONS, dtype=np.int64)
    for ranks, count in tasks:
        for batch in np.array_split(sums, 1 + len(ranks) // _RUNS_PER_BATCH):
            shuffled = generator.permuted(np.tile(ranks, (len(batch), 1)), axis=1)
            batch += shuffled[:, :count].sum(axis=1)
    # The observed labelling is one of the permutations, which keeps the test valid.
    sums = np.append(sums, observed)
    return float((sums >= observed).mean()), float((sums <= observed).mean())


def share_of_wins(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Mann and Whitney's U along the last axis, as a share of all pairs. Ties count half."""
    from scipy.stats import rankdata

    count = ours.shape[-1]
    ranks = rankdata(np.concatenate([ours, theirs], axis=-1), axis=-1)
    wins = ranks[..., :count].sum(axis=-1) - count * (count + 1) / 2
    return wins / (count * theirs.shape[-1])


def doubled_ranks(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    """Doubled, so that the rank that tied scores share is a whole number."""
    ordered = np.sort(scores)
    return ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")


def _ways_to_sum(ranks: NDArray[np.intp], count: int) -> NDArray[np.float64]:
    """How many choices of `count` ranks give each sum."""
    ways = np.zeros((count + 1, ranks.sum() + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank]
    return ways[count]
