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
from pathlib import Path

import numpy as np
import pandas

import qsweep
from benchmarks.harness import print_header, print_row
from benchmarks.stand_in import StandIn
from qsweep.pipeline.config.space import read_space
from qsweep.pipeline.runs.runner import NotStarted
from qsweep.pipeline.sweep.axes import coordinates
from qsweep.pipeline.sweep.fixed import Fixed
from qsweep.pipeline.sweep.points import Point
from qsweep.pipeline.sweep.pruning import Pruner
from qsweep.pipeline.sweep.race.race import Race
from qsweep.pipeline.sweep.search import Search
from qsweep.pipeline.sweep.trials import SeedResult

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


class Replay(StandIn):
    """Gives recorded runs. A fixed sweep's time is up when another trial could pass the budget."""

    def __init__(self, table: Table, config: qsweep.Config, budget: int) -> None:
        super().__init__()
        self._table = table
        self._left = float(budget)
        self._is_fixed = config.sweep.strategy == "fixed"
        # The tables have no trivial policy, so their worst run stands in for one.
        self.floor = table.curves[..., -1].min()

    def results(self, point: Point, seeds: list[int], pruner: Pruner | None) -> list[SeedResult]:
        if self._is_fixed and self._left < FIXED_SEEDS:
            raise NotStarted("The budget is used up.")
        steps, recorded = self._table.steps, self._table.curves[self._table.nearest(point)]
        curves = {seed: list(zip(steps, recorded[seed].tolist(), strict=True)) for seed in seeds}
        results = [SeedResult(seed, "finished", own[-1][1], own) for seed, own in curves.items()]
        if stop := pruner and pruner.hopeless_at(list(curves.values())):
            until = steps.index(stop) + 1
            results = [SeedResult(seed, "pruned", None, curves[seed][:until]) for seed in seeds]
        self._left -= len(seeds) * (stop or steps[-1]) / steps[-1]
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
        "budget": budget,
        "sampler_seed": int(generator.integers(2**31)),
    }
    overrides = {"sweep": search, "train.total_steps": table.steps[-1], **candidates[0]}
    config = qsweep.load_config(preset="cartpole", overrides=overrides)
    runs = Replay(table, config, budget)
    chosen = Race(config, runs, candidates=candidates) if strategy == "race" else Fixed(config)
    found = Search(config, runs, chosen).run()
    return table.score(found.winner.point, judging)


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
    print_header("Strategy", "Trainings", "Mean", "Standard error", *names)
    for strategy, own in found.items():
        for budget, scores in own.items():
            error = scores.mean(1).std(ddof=1) / np.sqrt(len(scores))
            print_row(
                strategy, budget, *(f"{x:.3f}" for x in (scores.mean(), error, *scores.mean(0)))
            )


if __name__ == "__main__":
    main()
