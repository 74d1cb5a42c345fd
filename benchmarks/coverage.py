"""Measures how often `compare`'s intervals hold the truth, and how often it calls noise better.

Run with `python -m benchmarks.coverage`.
"""

import argparse
import time
from collections.abc import Callable, Sequence

import numpy as np

from qsweep.pipeline.analysis import statistics
from qsweep.pipeline.analysis.rank_test import share_of_wins
from qsweep.pipeline.analysis.statistics import Estimate, Scores

SEEDS = (3, 5, 10, 20)
POPULATION = 100_000
SHIFT_IN_DEVIATIONS = 1.0

Shape = Callable[[np.random.Generator, int], Scores]

SHAPES: dict[str, Shape] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "bimodal": lambda rng, n: rng.normal(np.where(rng.random(n) < 0.6, 450, 100), 30),
    "capped": lambda rng, n: np.minimum(rng.normal(530, 120, n), 500),
}
COLUMNS = ("IQM", "Mean", "Median", "P(improvement)", "Noise called better", "Shift found")


def holds(found: Estimate, truth: float) -> bool:
    assert found.low is not None and found.high is not None
    return found.low <= truth <= found.high


def measure(
    populations: Sequence[Scores], repeats: int, resamples: int, rng: np.random.Generator
) -> dict[int, Scores]:
    """By seed count, the share of simulated experiments for each of `COLUMNS`."""
    truths = {how: float(how(populations)) for how in statistics.AGGREGATES.values()}
    shifted = [task + SHIFT_IN_DEVIATIONS * task.std() for task in populations]
    chance = np.mean([share_of_wins(*pair) for pair in zip(shifted, populations, strict=True)])

    def experiment(seeds: int) -> list[bool]:
        base, twin, improved = (
            [rng.choice(task, seeds) for task in tasks]
            for tasks in (populations, populations, shifted)
        )
        return [
            *(
                holds(statistics.estimate_tasks(base, how, resamples), truth)
                for how, truth in truths.items()
            ),
            holds(statistics.probability_of_improvement(improved, base, resamples), float(chance)),
            # The word does not depend on the interval, so it needs next to no resamples.
            statistics.judge_tasks(twin, base, resamples=2).word == "better",
            statistics.judge_tasks(improved, base, resamples=2).word == "better",
        ]

    return {seeds: np.mean([experiment(seeds) for _ in range(repeats)], axis=0) for seeds in SEEDS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=600, help="experiments a row, one task")
    parser.add_argument("--many-task-repeats", type=int, default=150)
    parser.add_argument("--resamples", type=int, default=2000)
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
        for seeds, shares in measure(populations, repeats, options.resamples, rng).items():
            print(f"| {name} | {seeds} |", " | ".join(f"{s:.1%}" for s in shares), "|", flush=True)
    print(f"\n{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
