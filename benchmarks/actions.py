"""Scores on continuous and many-part actions, beside SAC and PPO at the same CPU time.

    python -m benchmarks.actions [--seeds N] [--peer-seeds N] [-S KEY=VALUE] [TASK...]

A peer trains for as long as qsweep's median seed took, unless RL Zoo's number of steps comes
first. Runs go one at a time, on one thread.
"""

import argparse

import numpy as np

from benchmarks import actions_peers
from benchmarks.harness import Result, isolated, machine, print_header, print_row
from benchmarks.recipe import Task, outcome_of
from qsweep.pipeline.analysis.statistics import iqm

# The peers in the manual were given the CPU time that these take.
TASKS = [
    Task("Pendulum-v1"),
    Task("MountainCarContinuous-v0"),
    Task("LunarLanderContinuous-v3", episodes=50),
    Task("benchmarks.tasks.tuning:Fleet"),
    Task("HalfCheetah-v5", episodes=20, preset="half-cheetah"),
]


def train(task: Task, overrides: list[str], seed: int) -> Result:
    outcome = outcome_of(task, overrides, seed)
    return {"score": outcome.final_return, "seconds": outcome.seconds}


def report(task: Task, agent: str, results: list[Result]) -> float:
    """Print the runs' row, and return their median CPU time."""
    scores = np.array([result["score"] for result in results])
    seconds = float(np.median([result["seconds"] for result in results]))
    by_seed = ", ".join(f"{score:.1f}" for score in scores)
    print_row(task.name, agent, f"{iqm(scores):.1f}", by_seed, f"{seconds:.1f}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TASK")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--peer-seeds", type=int, default=5, help="they count from 0")
    parser.add_argument("-S", dest="overrides", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if unknown := set(options.names) - {task.name for task in TASKS}:
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(machine())
    print_header("Task", "Agent", "IQM return", "Each seed", "CPU s a seed")
    for task in (task for task in TASKS if not options.names or task.name in options.names):
        ours = [isolated(train, task, options.overrides, seed) for seed in seeds]
        seconds = report(task, "qsweep", ours)
        for peer, settings in actions_peers.ZOO.items():
            if options.peer_seeds and task.env_id in settings:
                work = (actions_peers.train, peer, task.env_id, seconds, task.episodes)
                report(task, peer, [isolated(*work, seed) for seed in range(options.peer_seeds)])


if __name__ == "__main__":
    main()
