"""qsweep's sweep strategies, replayed on recorded DQN runs.

    python -m benchmarks.tuners --tables DIR [--json] [--repeats N] [--tasks NAME...]

DIR has a folder for each task. In it, configs.csv has a row for each `config`, and scores.csv has
a row for each `config` and `seed`, with the evaluation returns under their steps.

A repeat splits a task's seeds at random: half that the sweep may train on, and half that judge its
winner. A proposal stands for the nearest recorded config, and a race's candidates are the recorded
ones. One training costs 1, and a part of one costs that part. The score is the winner's mean final
return on the judging seeds, where 0 is the average config and 1 the best one by all seeds.
"""

import argparse
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas

import qsweep
from benchmarks.harness import print_header, print_row
from qsweep.pipeline.config.space import read_space
from qsweep.pipeline.runs.pruning import Thresholds, hopeless_at
from qsweep.pipeline.sweep.generations import generations
from qsweep.pipeline.sweep.points import Point
from qsweep.pipeline.sweep.race import Race, coordinates
from qsweep.pipeline.sweep.trial_runner import TaskScales
from qsweep.pipeline.sweep.trials import SeedResult, ranked

BUDGETS = (48, 96)
FIXED_SEEDS = 3
RANGES = {
    "learning_rate": ("agent.learning_rate", True),
    "buffer_batch_size": ("agent.batch_size", True),
    "buffer_size": ("agent.replay_steps", False),
    "initial_epsilon": ("agent.epsilon.start", False),
    "learning_starts": ("agent.warmup_steps", False),
    "target_epsilon": ("agent.epsilon.end", False),
}
"""By column: the key that it stands for, and whether its scale is logarithmic."""
SWITCHES = {
    "buffer_prio_sampling": ("agent.prioritized.enabled", [False, True]),
    "use_target_network": ("agent.target", ["none", "hard"]),
}


class Table:
    def __init__(self, folder: Path) -> None:
        configs = pandas.read_csv(folder / "configs.csv", index_col="config").sort_index()
        scores = pandas.read_csv(folder / "scores.csv", index_col=["config", "seed"]).sort_index()
        self.steps = [int(step) for step in scores.columns]
        self.curves = scores.to_numpy(float).reshape(len(configs), -1, len(self.steps))
        columns, self.space = {}, {}
        for column, (key, log) in RANGES.items():
            columns[key] = values = configs[column].tolist()
            self.space[key] = {"low": min(values), "high": max(values), "log": log}
        for column, (key, choices) in SWITCHES.items():
            columns[key] = [choices[bool(value)] for value in configs[column]]
            self.space[key] = {"choices": choices}
        self.points = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        self._dimensions = read_space(self.space)
        self._places = np.array(list(map(self._place, self.points)))

    def _place(self, point: Point) -> list[float]:
        return [
            x for key, one in self._dimensions.items() for x in coordinates(key, one, point[key])
        ]

    def nearest(self, point: Point) -> int:
        return int(((self._places - self._place(point)) ** 2).sum(1).argmin())

    def score(self, point: Point, seeds: list[int]) -> float:
        finals = self.curves[..., -1]
        gain = finals[self.nearest(point), seeds].mean() - finals.mean()
        return gain / (finals.mean(1).max() - finals.mean())


@dataclass
class Recorded:
    """Stands in for a training that is under way."""

    seed_result: SeedResult

    def result(self) -> SeedResult:
        return self.seed_result


class Replay:
    """Stands in for `TrialRunner`. Its time is up when another generation could pass the budget."""

    def __init__(self, table: Table, config: qsweep.Config, budget: int) -> None:
        self._table, self._config, self._left = table, config, float(budget)

    @property
    def is_out_of_time(self) -> bool:
        search = self._config.sweep
        return search.strategy == "fixed" and self._left < search.generation_size * FIXED_SEEDS

    def refusal(self, point: Point) -> str:
        return ""

    def scales(self, trials: list) -> TaskScales:
        return TaskScales({}, [], 1)

    def start(self, point: Point, seed: int) -> Recorded:
        values = self._table.curves[self._table.nearest(point), seed].tolist()
        curve = list(zip(self._table.steps, values, strict=True))
        return Recorded(SeedResult(seed, "finished", values[-1], curve))

    def train(self, points: Mapping[int, Point], thresholds: Thresholds) -> dict:
        results, last = {}, self._table.steps[-1]
        for number, point in points.items():
            seeds = [self.start(point, seed).result() for seed in self._config.sweep.seeds]
            if stop := hopeless_at(self._config, thresholds, [seed.curve for seed in seeds]):
                cut = [[one for one in seed.curve if one[0] <= stop] for seed in seeds]
                seeds = [
                    SeedResult(s.seed, "pruned", None, c) for s, c in zip(seeds, cut, strict=True)
                ]
            results[number] = seeds
            self._left -= len(seeds) * (stop or last) / last
        return results


def replay(table: Table, strategy: str, budget: int, generator: np.random.Generator) -> float:
    seeds = generator.permutation(table.curves.shape[1]).tolist()
    tuning, judging = seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]
    candidates = [table.points[index] for index in generator.permutation(len(table.points))]
    search = {
        "strategy": strategy,
        "space": table.space,
        "seeds": tuning if strategy == "race" else tuning[:FIXED_SEEDS],
        "trials": budget,
        "sampler_seed": int(generator.integers(2**31)),
    }
    overrides = {"sweep": search, "train.total_steps": table.steps[-1], **candidates[0]}
    config = qsweep.load_config(preset="cartpole", overrides=overrides)
    trainings = Replay(table, config, budget)
    if strategy == "race":
        race = Race(config, candidates, trainings)
        assert len(list(race.run(budget))) <= budget
        trials = race.standings()
    else:
        trials = [trial for own in generations(config, [], trainings) for trial in own]
    return table.score(ranked(trials, 1)[0].point, judging)


def measure(tables: list[Table], strategy: str, budget: int, repeats: int) -> np.ndarray:
    """[repeat, task] scores."""
    generators = map(np.random.default_rng, range(repeats))
    return np.array([[replay(one, strategy, budget, rng) for one in tables] for rng in generators])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tables", type=Path, required=True, metavar="DIR")
    parser.add_argument("--tasks", nargs="+", metavar="NAME", help="default: all in DIR")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    names = options.tasks or sorted(
        file.parent.name for file in options.tables.glob("*/scores.csv")
    )
    if not names:
        parser.error(f"{options.tables} has no folder with a scores.csv.")
    tables = [Table(options.tables / name) for name in names]
    found = {
        strategy: {budget: measure(tables, strategy, budget, options.repeats) for budget in BUDGETS}
        for strategy in ("race", "fixed")
    }
    if options.json:
        print(
            json.dumps(
                {s: {b: round(x.mean(), 4) for b, x in own.items()} for s, own in found.items()}
            )
        )
        return
    print_header("Strategy", "TrialRunner", "Mean", "Standard error", *names)
    for strategy, own in found.items():
        for budget, scores in own.items():
            error = scores.mean(1).std(ddof=1) / np.sqrt(len(scores))
            print_row(
                strategy, budget, *(f"{x:.3f}" for x in (scores.mean(), error, *scores.mean(0)))
            )


if __name__ == "__main__":
    main()
