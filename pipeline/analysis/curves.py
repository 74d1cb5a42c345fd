"""Learning curves over several seeds."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from qsweep.pipeline.analysis.statistics import Estimate, Scores, aggregate_iqm, estimate_tasks

Rows = Sequence[Mapping[str, float]]
Band = Sequence[tuple[float, Estimate]]
"""The IQM over seeds with its interval, by step."""

_MAX_POINTS = 40
_RESAMPLES = 1000


def returns(
    rows: Rows, column: str, diverged: Collection[int], random_return: float
) -> list[dict[str, float]]:
    """The rows that have `column`, with its value under the key `return`.

    Each `diverged` seed goes on at the random policy's return, or the survivors would flatter the
    curve.
    """
    curve = [{**row, "return": row[column]} for row in rows if column in row]
    steps = sorted({row["step"] for row in curve})
    for seed in diverged:
        last = max((row["step"] for row in rows if row["seed"] == seed), default=0)
        curve += [{"seed": seed, "step": at, "return": random_return} for at in steps if at > last]
    return curve


def by_step(rows: Rows, column: str) -> tuple[list[float], list[Scores]]:
    """The seeds' values at each step. A seed counts from its first measurement to its last."""
    seeds: dict[float, dict[float, float]] = defaultdict(dict)
    for row in rows:
        if "step" in row and math.isfinite(row.get(column, math.nan)):
            seeds[row.get("seed", 0)][row["step"]] = row[column]
    steps = sorted({step for points in seeds.values() for step in points})
    lines = [np.array(sorted(points.items())).T for points in seeds.values()]
    table = np.array([np.interp(steps, x, y, left=np.nan, right=np.nan) for x, y in lines])
    return steps, [values[~np.isnan(values)] for values in table.T]


def band(rows: Rows, column: str) -> Band:
    """The IQM of `column` over seeds, with its interval, at each step.

    A long curve is thinned out, from its end, since each point costs a bootstrap.
    """
    points = list(zip(*by_step(rows, column), strict=True))
    stride = len(points) // _MAX_POINTS + 1
    kept = points[::-stride][::-1]
    return [(step, estimate_tasks([seeds], aggregate_iqm, _RESAMPLES)) for step, seeds in kept]
