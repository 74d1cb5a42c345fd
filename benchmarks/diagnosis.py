"""Whether the diagnosis names a planted fault, whether its advice helps, and whether it cries wolf.

    python -m benchmarks.diagnosis [--first-seed N] [--out DIR] [TASK...]

Each of `faults.FAULTS` is planted in the defaults on each task, with three seeds. Scores are exact,
with 0 for a trivial policy and 1 for the best. A planted run is sick if it scores 0.2 below the
defaults, or if its fault lies in how it is scored. One that is to split its seeds must split them.
A run is healthy if it has the defaults, or scores 0.9 despite its fault. Others count as neither.
"""

import argparse
import logging
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import qsweep
from benchmarks.faults import FAULTS
from benchmarks.harness import machine, print_header, print_row
from benchmarks.recipe import HELD_OUT, Task

SEEDS, HEALTHY_SETS = 3, 4
HARM, HEALTHY, GAIN = 0.2, 0.9, 0.05
UNSEEN = ("Fishery", "HouseSale", "Dispatch", "Mine")
"""The diagnosis's limits were set on other tasks than these."""
IN_SCORING = ("training_disagrees", "same_episodes")
"""These faults make the score misleading, whatever the policy is worth."""


class Run(NamedTuple):
    score: float
    findings: list[Any]
    is_split: bool
    """One seed scores 0.6 or more, and another 0.5 less."""


def run(task: Task, changes: dict[str, Any], first_seed: int, out: Path) -> Run:
    logging.disable(logging.WARNING)
    own = {"env.id": task.env_id, "train.seeds": list(range(first_seed, first_seed + SEEDS))}
    quiet = {"tracking.enabled": False, "render.episodes": 0}
    config = qsweep.load_config(preset="general", overrides=own | quiet | changes)
    training = qsweep.train(config, out, workers=1)
    evaluation, env = qsweep.evaluate(config, out), pkgutil.resolve_name(task.env_id)()
    returns = [metrics["return"] for metrics in evaluation.by_seed.values()]
    # A wrapper that is scored too makes another task, whose exact scores are not known.
    if not config.env.as_scored.wrappers and config.model.recurrent == "none":
        policies = map(qsweep.load_policy, training.policies.values())
        greedy = [policy.batch_q_values(env.observations).argmax(1) for policy in policies]
        returns = list(map(env.expected_return, greedy + [None] * len(training.diverged)))
    floor, best = env.references()
    scores = [(earned - floor) / (best - floor) for earned in returns]
    return Run(fmean(scores), evaluation.findings, max(scores) >= max(0.6, min(scores) + 0.5))


def study(first_seed: int, folder: Path, task: Task) -> tuple[list[tuple], list[tuple]]:
    """Each sick run's fault, whether it was named and whether advice helped, and the healthy."""
    out = folder / task.name
    defaults = [run(task, {}, first_seed + SEEDS * number, out) for number in range(HEALTHY_SETS)]
    sick, healthy = [], [("the defaults", found) for found in defaults]
    for name, (kind, changes) in FAULTS.items():
        found = run(task, changes, first_seed, out)
        first = found.findings[0] if found.findings else None
        is_harmed = (
            found.is_split if kind == "seeds_split" else found.score <= defaults[0].score - HARM
        )
        if kind in IN_SCORING or is_harmed:
            after = (
                run(task, changes | first.to_try, first_seed, out)
                if first and first.to_try
                else found
            )
            sick.append((name, first and first.kind == kind, after.score >= found.score + GAIN))
            note = f"{first and first.kind}, and then {after.score:.2f}"
        else:
            healthy += [(name, found)] * (found.score >= HEALTHY)
            note = f"not sick, {first and first.kind}"
        print(f"{task.name}, {name}: {found.score:.2f}, {note}", flush=True)
    return sick, healthy


def share(flags: list[Any]) -> str:
    count = sum(map(bool, flags))
    return f"{count} of {len(flags)}" + (f" ({count / len(flags):.0%})" if flags else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TASK")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, help="keeps the runs, for another call to reuse")
    options = parser.parse_args()
    tasks = [task for task in HELD_OUT if task.name in (options.names or UNSEEN)]
    print(machine())
    with (
        nullcontext(options.out) if options.out else TemporaryDirectory() as folder,
        ProcessPoolExecutor(mp_context=get_context("spawn")) as pool,
    ):
        results = list(pool.map(partial(study, options.first_seed, Path(folder)), tasks))
    sick, healthy = ([row for result in results for row in result[side]] for side in (0, 1))
    print_header("Planted fault", "The first finding names it", "Its advice raises the score")
    for name in FAULTS:
        rows = [row for row in sick if row[0] == name]
        print_row(name, share([row[1] for row in rows]), share([row[2] for row in rows]))
    print_row("All", share([row[1] for row in sick]), share([row[2] for row in sick]))
    mendable = [row[2] for row in sick if FAULTS[row[0]][0] not in IN_SCORING]
    print(f"\nWithout the faults that no params can mend, the advice helps {share(mendable)}.")
    for title, is_default in (("the defaults", True), ("a fault that did no harm", False)):
        flags = [run.findings for name, run in healthy if (name == "the defaults") == is_default]
        print(f"Healthy runs of {title} with any finding: {share(flags)}.")


if __name__ == "__main__":
    main()
