"""Whether the diagnosis's first advice helps or harms, and whether it cries wolf.

    python -m benchmarks.diagnosis [--first-seed N] [--out DIR] [GROUP or TASK...]

The groups are those of `benchmarks.recipe`, and `unseen`. A score is 0 for a trivial policy and 1
for the reference, as a mean over seeds.

On a tabular task, each of `faults.FAULTS` is planted in the defaults. Such a run is sick if it
scores 0.2 below the defaults. One that is to split its seeds must split them. Any other task is
trained with `faults.AUTO_OFF`, and is sick if it scores 0.2 below the reference, whether or not any
params are known to reach that.

The first finding's `try` is followed in every run that has one, with the same seeds.
"""

import argparse
import logging
import pkgutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import qsweep
from benchmarks import recipe
from benchmarks.faults import AUTO_OFF, FAULTS, STEPS
from benchmarks.harness import machine, print_header, print_row
from benchmarks.recipe import Task, reference_of
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.task.task import make_task

HARM = 0.2
HEALTHY = 0.9
CHANGE = 0.05
"""The least change of a score that counts as raising or lowering it."""
HEALTHY_SETS = 2
"""The sets of seeds on which a tabular task's defaults are trained."""
IN_SCORING = ("training_disagrees", "same_episodes")
"""These faults make the score misleading, whatever the policy is worth, and no params mend them."""
UNSEEN = ("Fishery", "HouseSale", "Dispatch", "Mine")
"""The diagnosis was designed on other tabular tasks than these."""
GROUPS = recipe.GROUPS | {"unseen": [task for task in recipe.HELD_OUT if task.name in UNSEEN]}
DEFAULT_NAMES = ("unseen", "hard", "hard-held-out")
THE_DEFAULTS = "the defaults"


class Run(NamedTuple):
    scores: list[float]
    """The score of each seed."""
    finding: Finding | None
    """The first finding."""

    @property
    def score(self) -> float:
        return fmean(self.scores)

    @property
    def is_split(self) -> bool:
        """Whether one seed scores 0.6 or more, and another 0.5 less."""
        return max(self.scores) >= max(0.6, min(self.scores) + 0.5)


class Case(NamedTuple):
    """A run, and what came of following its first advice."""

    name: str
    run: Run
    followed: Run | None
    is_sick: bool
    """Whether it has a fault that params should mend."""
    is_misleading: bool = False
    """Whether its fault lies in how it is scored."""

    @property
    def gain(self) -> float:
        return self.followed.score - self.run.score if self.followed else 0.0

    def __str__(self) -> str:
        text = f"{self.name}: {self.run.score:.2f}{', sick' if self.is_sick else ''}"
        if finding := self.run.finding:
            text += f", {finding.kind}"
            if self.followed:
                text += f", and {self.followed.score:.2f} with {finding.options}"
        return text


def config_of(task: Task, changes: dict[str, Any], seeds: range) -> qsweep.Config:
    own = {"env.id": task.env_id, "train.seeds": list(seeds)}
    own |= {"tracking.enabled": False, "render.episodes": 0}
    if task.is_tabular:
        own |= {"train.total_steps": STEPS, "train.eval_every_steps": STEPS // 10}
    else:
        own["evaluate.episodes"] = max(task.episodes, qsweep.Config().evaluate.episodes)
    config = qsweep.load_config(preset=task.preset, overrides=list(task.params))
    return with_values(config, own | changes)


def run(task: Task, config: qsweep.Config, out: Path) -> Run:
    training = qsweep.train(config, out, workers=1)
    evaluation = qsweep.evaluate(config, out)
    returns = {seed: metrics["return"] for seed, metrics in evaluation.by_seed.items()}
    if task.is_tabular:
        env = pkgutil.resolve_name(task.env_id)()
        floor, best = env.references()
        references = dict.fromkeys(returns, best)
        # A wrapper that is scored too makes another task, whose exact scores are not known.
        if not config.env.as_scored.wrappers:
            returns |= dict.fromkeys(training.diverged, env.expected_return(None))
            returns |= dict(_exact_returns(env, training.policies))
    else:
        floor, _ = task.floor_and_reference or (0, 0)
        scored = make_task(config)
        references = {seed: reference_of(task, scored, seed) for seed in returns}
    scores = [(returns[seed] - floor) / (references[seed] - floor) for seed in returns]
    return Run(scores, next(iter(evaluation.findings), None))


def _exact_returns(env: Any, policies: dict[int, Path]) -> Iterator[tuple[int, float]]:
    """Yield each seed with its expected return, unless its policy has a memory."""
    for seed, path in policies.items():
        policy = qsweep.load_policy(path)
        if not policy.memory_width:
            yield seed, env.expected_return(policy.batch_q_values(env.observations).argmax(1))


def run_and_follow(task: Task, config: qsweep.Config, out: Path) -> tuple[Run, Run | None]:
    """A run, and the run with its first finding's `try`, if it has one."""
    first = run(task, config, out)
    if not (first.finding and first.finding.to_try):
        return first, None
    return first, run(task, with_values(config, first.finding.to_try), out)


def planted_cases(task: Task, seeds: range, out: Path) -> Iterator[Case]:
    """Yield the defaults on several sets of seeds, and then each fault on the first set."""
    usual_scores = []
    for number in range(HEALTHY_SETS):
        own_seeds = range(seeds.start + number * len(seeds), seeds.stop + number * len(seeds))
        first, followed = run_and_follow(task, config_of(task, {}, own_seeds), out)
        usual_scores.append(first.score)
        yield Case(THE_DEFAULTS, first, followed, is_sick=False)
    for name, (kind, changes) in FAULTS.items():
        first, followed = run_and_follow(task, config_of(task, changes, seeds), out)
        is_harmed = first.score <= usual_scores[0] - HARM
        if kind == "seeds_split":
            is_harmed = first.is_split
        is_misleading = kind in IN_SCORING
        yield Case(name, first, followed, is_harmed and not is_misleading, is_misleading)


def hard_cases(task: Task, seeds: range, out: Path) -> Iterator[Case]:
    """Yield the one case of a hard task."""
    first, followed = run_and_follow(task, config_of(task, AUTO_OFF, seeds), out)
    yield Case("auto off", first, followed, is_sick=first.score <= 1 - HARM)


def study(options: argparse.Namespace, folder: Path, task: Task) -> list[Case]:
    logging.disable(logging.WARNING)
    cases_of = planted_cases if task.is_tabular else hard_cases
    count = options.seeds if task.is_tabular else options.hard_seeds
    seeds = range(options.first_seed, options.first_seed + count)
    cases = []
    for case in cases_of(task, seeds, folder / task.env_id.replace(":", "-").replace("/", "-")):
        print(f"{task.name}, {case}", flush=True)
        cases.append(case)
    return cases


def share(flags: list[bool]) -> str:
    count = sum(flags)
    return f"{count} of {len(flags)}" + (f" ({count / len(flags):.0%})" if flags else "")


def print_measures(name: str, cases: list[Case]) -> None:
    healthy = [case for case in cases if case.run.score >= HEALTHY and not case.is_misleading]
    print_row(
        name,
        share([case.gain >= CHANGE for case in cases if case.is_sick]),
        share([case.gain <= -CHANGE for case in cases if case.followed]),
        share([case.run.finding is not None for case in healthy]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="GROUP or TASK")
    parser.add_argument("--seeds", type=int, default=3, help="of a run on a tabular task")
    parser.add_argument("--hard-seeds", type=int, default=2, help="of a run on any other")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--workers", type=int, help="tasks at a time")
    parser.add_argument("--out", type=Path, help="keeps the runs, for another call to reuse")
    options = parser.parse_args()
    every_task = {task for tasks in GROUPS.values() for task in tasks}
    chosen = {
        name: GROUPS.get(name) or sorted(task for task in every_task if task.name == name)
        for name in options.names or DEFAULT_NAMES
    }
    if unknown := [name for name, tasks in chosen.items() if not tasks]:
        parser.error(f"there is no task {', '.join(unknown)}")
    print(machine())
    with (
        nullcontext(options.out) if options.out else TemporaryDirectory() as folder,
        ProcessPoolExecutor(options.workers, mp_context=get_context("spawn")) as pool,
    ):
        work = partial(study, options, Path(folder))
        studies = {name: pool.map(work, tasks) for name, tasks in chosen.items()}
        by_name = {
            name: [case for cases in results for case in cases] for name, results in studies.items()
        }
    print_header(
        "Tasks",
        "Sick runs whose first try raises the score",
        "Tries that lower it",
        "Runs that score 0.9 and get a finding",
    )
    every_case = [case for cases in by_name.values() for case in cases]
    for name, cases in (by_name | {"All": every_case}).items():
        print_measures(name, cases)
    named = [
        case.run.finding is not None and case.run.finding.kind == FAULTS[case.name][0]
        for case in every_case
        if case.is_misleading
    ]
    if named:
        print(f"\nThe first finding names a fault of the scoring in {share(named)}.")


if __name__ == "__main__":
    main()
