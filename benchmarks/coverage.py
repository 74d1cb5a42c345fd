"""Measures how often `compare`'s intervals hold the truth, and how often it calls noise better.

Run with `python -m benchmarks.coverage`.
"""

import argparse
import time
from collections.abc import Callable, Sequence

import numpy as np

from qsweep.pipeline.analysis import statistics
from qsweep.pipeline.analysis.statistics import Estimate, Scores, share_of_wins

SEEDS = (3, 5, 10)
POPULATION = 100_000
SHIFT_IN_DEVIATIONS = 1.0

Shape = Callable[[np.random.Generator, int], Scores]

SHAPES: dict[str, Shape] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "bimodal": lambda rng, n: rng.normal(np.where(rng.random(n) < 0.6, 450, 100), 30),
    "capped": lambda rng, n: np.minimum(rng.normal(530, 120, n), 500),
    "solved or failed": lambda rng, n: 500.0 * (rng.random(n) < 0.7),
}
COLUMNS = (
    *("IQM", "Mean", "Difference", "P(improvement)"),
    *("Noise called better", "Against a baseline", "Shift found"),
)


def holds(found: Estimate, truth: float) -> float:
    """NaN where there is no interval, which claims nothing."""
    return np.nan if found.low is None or found.high is None else found.low <= truth <= found.high


def measure(
    populations: Sequence[Scores],
    seeds: int,
    repeats: int,
    resamples: int,
    rng: np.random.Generator,
) -> Scores:
    """The share of simulated experiments for each of `COLUMNS`."""
    aggregates = statistics.aggregate_iqm, statistics.aggregate_mean
    shifted = [task + SHIFT_IN_DEVIATIONS * task.std() for task in populations]
    # A better agent need not be a shifted one. This one has the better of two runs' scores.
    reliable = [np.maximum(task, rng.permutation(task)) for task in populations]
    truths = [float(how(populations)) for how in aggregates]
    gain = float(statistics.aggregate_iqm(reliable)) - truths[0]
    chance = float(
        np.mean([share_of_wins(*pair) for pair in zip(shifted, populations, strict=True)])
    )

    def experiment() -> list[float]:
        base, twin, improved, steadier = (
            [rng.choice(task, seeds) for task in tasks]
            for tasks in (populations, populations, shifted, reliable)
        )
        estimates = [statistics.estimate_tasks(base, how, resamples) for how in aggregates]
        by_noise, by_shift, by_gain = (
            statistics.judge_tasks(other, base, resamples=resamples, paired=True)
            for other in (twin, improved, steadier)
        )
        return [
            *map(holds, estimates, truths),
            holds(by_gain.difference, gain),
            holds(statistics.probability_of_improvement(improved, base, resamples), chance),
            by_noise.word == "better",
            statistics.judge_differences(twin[0] - base[0], resamples=resamples).word == "better",
            by_shift.word == "better",
        ]

    return np.ma.masked_invalid([experiment() for _ in range(repeats)]).mean(axis=0).filled(np.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=600, help="experiments a row, one task")
    parser.add_argument("--many-task-repeats", type=int, default=150)
    parser.add_argument("--resamples", type=int, default=2000)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    single = {name: shape(rng, POPULATION) for name, shape in SHAPES.items()}
    mixed = [
        (scores - scores.mean()) / scores.std() + rng.normal()
        for scores in single.values()
        for _ in range(2)
    ]
    cases = [(name, [scores], options.repeats) for name, scores in single.items()]
    cases.append((f"{len(mixed)} mixed tasks", mixed, options.many_task_repeats))
    print("| Scores | Seeds |", " | ".join(COLUMNS), "|")
    print("| --- " * (len(COLUMNS) + 2) + "|")
    for name, populations, repeats in cases:
        for seeds in options.seeds:
            shares = measure(populations, seeds, repeats, options.resamples, rng)
            cells = ("" if np.isnan(share) else f"{share:.1%}" for share in shares)
            print(f"| {name} | {seeds} |", " | ".join(cells), "|", flush=True)
    print(f"\n{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
