"""What the default sweep finds on hard tasks, with only `env.id` set and ten minutes of one core.

    python -m benchmarks.sweeps [--minutes N] [GROUP or TASK...]

The groups are `hard` and `hard-held-out`, which are the default, and the tasks and scores are those
of `recipe`. The time limit covers the whole command. The winner is then scored on the first five
test seeds, with as many episodes as `recipe` gives the task.

Each measurement is kept in outputs/sweep-benchmarks, so the command goes on where it was stopped.
Delete that folder to measure again.
"""

import argparse
import json
import logging
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import qsweep
from benchmarks.harness import cpu_seconds, machine, print_header, print_row
from benchmarks.recipe import GROUPS, Task, reference_of
from qsweep.files import digest, write_json
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep.points import Point, changes, describe, trial_config
from qsweep.pipeline.sweep.trials import read_records
from qsweep.pipeline.task.task import make_task

KEPT = Path("outputs/sweep-benchmarks")
TASKS = {task.name: task for task in GROUPS["hard"] + GROUPS["hard-held-out"]}
TEST_SEEDS = range(200, 205)


def config_of(task: Task) -> qsweep.Config:
    overrides = [f"env.id={task.env_id}", "tracking.enabled=false", *task.params]
    return qsweep.load_config(preset="general", overrides=overrides)


def measured(work: Callable[..., Any], task: Task, *arguments: Any) -> Any:
    """What `work` gives, from a file if it has been called with these arguments before."""
    file = KEPT / task.name / f"{work.__name__}-{digest(repr(arguments))[:8]}.json"
    if not file.exists():
        write_json(file, {"arguments": repr(arguments), "result": work(task, *arguments)})
    return json.loads(file.read_bytes())["result"]


def score_of(task: Task, point: Point, seeds: Sequence[int], out: Path | None = None) -> float:
    """The IQM of a point's scores, from 0 for the task's floor to 1 for its reference.

    Args:
        out: An output folder that may hold the runs already.
    """
    config = trial_config(config_of(task), point, list(seeds))
    with TemporaryDirectory() as folder:
        policies = qsweep.train(config, out or folder, workers=1).policies
        scored = make_task(with_values(config, {"evaluate.episodes": task.episodes}))
        floor, _ = task.floor_and_reference
        scores = []
        for seed in seeds:
            final_return = final_metrics(scored, policies.get(seed), seed)["return"].mean()
            scores.append((final_return - floor) / (reference_of(task, scored, seed) - floor))
    return iqm(scores)


def swept(task: Task, minutes: float) -> dict[str, Any]:
    """Run the default sweep, and score its winner."""
    logging.disable(logging.WARNING)
    config = with_values(config_of(task), {"sweep.max_minutes": minutes})
    with TemporaryDirectory() as out:
        before = cpu_seconds()
        result = qsweep.sweep(config, out, workers=1)
        seconds = cpu_seconds() - before
        records = read_records(Outputs(out))
        start, winner = records.tested
        return {
            "score": score_of(task, winner.point, TEST_SEEDS, Path(out)),
            "minutes": seconds / 60,
            "ending": records.ending,
            "verdict": result.verdict.word if result.winner else "the start won",
            "cost": result.cost,
            "changes": describe(changes(winner.point, start.point)),
            "trials": result.trials,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="GROUP or TASK")
    parser.add_argument("--minutes", type=float, default=10.0)
    options = parser.parse_args()
    names = set(options.names or ["hard", "hard-held-out"])
    print(machine())
    with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
        groups = [
            {
                task.name: pool.submit(measured, swept, task, options.minutes)
                for task in GROUPS[group]
                if names & {group, task.name}
            }
            for group in ("hard", "hard-held-out")
        ]
        for results in filter(None, groups):
            print_header("Task", "Score", "CPU minutes", "Ending", "Verdict", "Cost", "Changes")
            for name, future in results.items():
                row = future.result()
                numbers = f"{row['score']:.2f}", f"{row['minutes']:.1f}"
                words = row["ending"], row["verdict"]
                print_row(name, *numbers, *words, f"{row['cost']:.2g}", row["changes"])
            clipped = [min(max(each.result()["score"], 0), 1) for each in results.values()]
            print(
                f"\nClipped to 0 to 1, the scores have a mean of {statistics.fmean(clipped):.3f}."
            )


if __name__ == "__main__":
    main()
