"""How the defaults score on tasks for which only `env.id` is set.

    python -m benchmarks.recipe [--seeds N] [--first-seed N] [-S KEY=VALUE] [TASK...]

A score is 0 for the floor, which is the better of random play and the best constant action, and 1
for the reference. A tabular task's reference is its best policy, and its scores are exact. For
Gymnasium's tasks, both ends are round figures near what trivial and good play score.
"""

import argparse
import logging
import pkgutil
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import qsweep
from benchmarks.harness import cpu_seconds, machine, print_header, print_row
from qsweep.pipeline.analysis.statistics import iqm


class Task(NamedTuple):
    env_id: str
    floor_and_reference: tuple[float, float] | None = None
    """A tabular task works out its own."""
    episodes: int = 100
    preset: str = "general"

    @property
    def name(self) -> str:
        return self.env_id.rpartition(":")[2]

    @property
    def is_tabular(self) -> bool:
        return ":" in self.env_id and hasattr(pkgutil.resolve_name(self.env_id), "expected_return")


TUNING = [
    *(
        Task(f"benchmarks.tasks.tuning:{name}")
        for name in ("Warehouse", "Battery", "Maintenance", "Courier")
    ),
    Task("benchmarks.tasks.tuning:cartpole_in_large_units", (22_000, 500_000), 20),
    Task("benchmarks.tasks.tuning:cartpole_in_small_units", (0.022, 0.5), 20),
    Task("CartPole-v1", (22, 500)),
    Task("Acrobot-v1", (-500, -75)),
    Task("MountainCar-v0", (-200, -100)),
    Task("LunarLander-v3", (-130, 250), 50),
    Task("Taxi-v4", (-200, 7.9), 500),
    Task("FrozenLake-v1", (0.05, 0.74), 1000),
]
HELD_OUT = [
    Task(f"benchmarks.tasks.held_out:{name}")
    for name in ("SeatPricing", "Thermostat", "Fishery", "HouseSale", "Dispatch", "Mine")
]


def final_return(task: Task, overrides: list[str], seed: int) -> tuple[float, float]:
    """That of one seed's final policy, and the CPU seconds that it took to train."""
    logging.disable(logging.WARNING)
    own = [f"env.id={task.env_id}", f"train.seeds=[{seed}]", f"evaluate.episodes={task.episodes}"]
    # Evaluations along the way and videos change no weight, and nobody looks at them here.
    quiet = ["tracking.enabled=false", "train.eval_every_steps=0", "render.episodes=0"]
    config = qsweep.load_config(preset=task.preset, overrides=[*own, *quiet, *overrides])
    with TemporaryDirectory() as out:
        started = cpu_seconds()
        training = qsweep.train(config, out, workers=1)
        seconds = cpu_seconds() - started
        if not task.is_tabular:
            return qsweep.evaluate(config, out).by_seed[seed]["return"], seconds
        env, policy = (
            pkgutil.resolve_name(task.env_id)(),
            qsweep.load_policy(training.policies[seed]),
        )
        return env.expected_return(policy.batch_q_values(env.observations).argmax(1)), seconds


def print_table(
    pool: ProcessPoolExecutor, tasks: list[Task], overrides: list[str], seeds: range
) -> None:
    print_header(
        "Task",
        "Floor",
        "Reference",
        "IQM return",
        "Score",
        "Worst seed",
        "Seeds at 0.95",
        "CPU s a seed",
    )
    runs = [pool.map(partial(final_return, task, overrides), seeds) for task in tasks]
    clipped = []
    for task, results in zip(tasks, runs, strict=True):
        returns, seconds = np.array(list(results)).T
        floor, reference = (
            task.floor_and_reference or pkgutil.resolve_name(task.env_id)().references()
        )
        scores = (returns - floor) / (reference - floor)
        clipped.append(min(max(iqm(scores), 0), 1))
        print_row(
            task.name,
            *(
                f"{value:,.4g}" if abs(value) < 1e4 else f"{value:,.0f}"
                for value in (floor, reference, iqm(returns))
            ),
            *(f"{score:.2f}" for score in (iqm(scores), scores.min())),
            f"{(scores >= 0.95).sum()} of {len(scores)}",
            f"{np.median(seconds):.1f}",
        )
    print(
        f"\nClipped to 0 to 1, the scores have a mean of {statistics.fmean(clipped):.3f}, "
        f"and the lowest is {min(clipped):.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TASK", help="or `tuning`, or `held-out`")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("-S", dest="overrides", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    groups, names = {"tuning": TUNING, "held-out": HELD_OUT}, set(options.names)
    if unknown := names - {*groups, *(task.name for task in TUNING + HELD_OUT)}:
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(machine())
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for group, tasks in groups.items():
            if chosen := [task for task in tasks if not names or names & {group, task.name}]:
                print_table(pool, chosen, options.overrides, seeds)


if __name__ == "__main__":
    main()
