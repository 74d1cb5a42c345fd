"""How the defaults score on tasks for which only `env.id` is set.

    python -m benchmarks.recipe [--seeds N] [--first-seed N] [-S KEY=VALUE] [GROUP or TASK...]

The groups are `tuning` and `held-out`, which are the default, and `hard`, `hard-held-out`,
`minigrid`, `ordered` and `presets`. A score is 0 for the floor, which is the better of random play
and the best constant action, and 1 for the reference. A tabular task's reference is its best
policy, and its scores are exact. A rule that is a reference plays the agent's own episodes.
"""

import argparse
import logging
import math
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
from qsweep.pipeline.evaluation.baselines import score_rule
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.evaluation.trained_policies import read_train_folder
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.task.choices import is_on
from qsweep.pipeline.task.task import Task as ScoredTask
from qsweep.pipeline.user_code.session import Session


class Task(NamedTuple):
    env_id: str
    floor_and_reference: tuple[float, float | str] | None = None
    """A tabular task works out its own. A reference may be the import path of a rule."""
    episodes: int = 100
    preset: str = "general"
    params: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.env_id.rpartition(":")[2]

    @property
    def is_tabular(self) -> bool:
        if self.floor_and_reference or ":" not in self.env_id:
            return False
        return hasattr(pkgutil.resolve_name(self.env_id), "expected_return")


class Outcome(NamedTuple):
    """What came of one seed."""

    final_return: float
    floor: float
    reference: float
    seconds: float
    """The CPU time of its training."""
    choices: str
    """The keys that `auto` turned on."""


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
OWN = "benchmarks.tasks.hard:"
HARD = [
    Task("popgym:popgym-RepeatPreviousEasy-v0", (-0.49, 1)),
    Task("popgym:popgym-PositionOnlyCartPoleHard-v0", (0.04, 1), 20),
    Task("popgym:popgym-CountRecallEasy-v0", (-0.91, 1)),
    Task(f"{OWN}Signpost", (0.5, 1)),
    Task(f"{OWN}Restock", (72.9, 579.7), 300),
    Task("qsweep/DeepSea-v0", (0, 0.99), 1, params=("env.kwargs.size=20",)),
    Task("minigrid:MiniGrid-KeyCorridorS3R1-v0", (0.01, 0.949), 50),
    Task(
        "flappy_bird_gymnasium:FlappyBird-v0",
        (2, 445),
        20,
        params=("env.kwargs={use_lidar: false, score_limit: 100}",),
    ),
    Task(f"{OWN}Sequencing", (-12_779, f"{OWN}sequencing_rule"), 200),
    Task(f"{OWN}Dispatch", (-3443, f"{OWN}dispatch_rule"), 200),
    Task(f"{OWN}Dosing", (4.3, 20)),
]
UNSEEN = "benchmarks.tasks.hard_held_out:"
HARD_HELD_OUT = [
    Task("popgym:popgym-RepeatFirstEasy-v0", (-0.51, 1)),
    Task("popgym:popgym-NoisyPositionOnlyCartPoleEasy-v0", (0.11, 1), 50),
    Task("minigrid:MiniGrid-DoorKey-6x6-v0", (0.02, 0.97), 50),
    Task("InvertedDoublePendulum-v5", (71, 9360), 10),
    Task(f"{UNSEEN}Knapsack", (213, f"{UNSEEN}knapsack_rule"), 500),
    Task(f"{UNSEEN}Safe", (0, 1)),
    Task(f"{UNSEEN}Throw", (0.17, 1), 500),
]
LONGER = ("train.total_steps=500000",)
# The references are the scores of RL Zoo's tuned PPO.
MINIGRID = [
    Task("minigrid:MiniGrid-Unlock-v0", (0, 0.963), 50),
    Task("minigrid:MiniGrid-RedBlueDoors-6x6-v0", (0, 0.86), 50, params=LONGER),
    Task("minigrid:MiniGrid-KeyCorridorS3R1-v0", (0.01, 0.949), 50, params=LONGER),
]
AS_PICTURES = (
    "env.wrappers=[minigrid.wrappers:RGBImgPartialObsWrapper, minigrid.wrappers:ImgObsWrapper]",
    "train.total_steps=100000",
)
GROUPS = {
    "tuning": TUNING,
    "held-out": HELD_OUT,
    "hard": HARD,
    "hard-held-out": HARD_HELD_OUT,
    "minigrid": MINIGRID,
    "ordered": [Task(f"{OWN}Depot", (-147_000, -3600), 50)],
    "presets": [
        Task("benchmarks.tasks.for_presets:Collect", (0, 1), preset="images"),
        Task("minigrid:MiniGrid-DoorKey-5x5-v0", (0, 0.965), 50, "images", AS_PICTURES),
        Task(
            "mpe2.simple_spread_v4:parallel_env",
            (-25.2, "benchmarks.tasks.for_presets:spread_rule"),
            preset="teams",
        ),
    ],
}


def reference_of(task: Task, scored: ScoredTask, seed: int) -> float:
    """The return that has the score 1. A rule earns it on the episodes that score this seed."""
    _, reference = task.floor_and_reference or (math.nan, math.nan)
    if not isinstance(reference, str):
        return reference
    with_rule = scored.with_values({"evaluate.baselines": {"rule": reference}})
    return score_rule(with_rule, "rule", [seed]).scores()[seed]


def outcome_of(task: Task, overrides: list[str], seed: int) -> Outcome:
    """Train one seed, and score its final policy."""
    logging.disable(logging.WARNING)
    own = [f"env.id={task.env_id}", f"train.seeds=[{seed}]", f"evaluate.episodes={task.episodes}"]
    # Evaluations along the way change no weight, and nobody looks at them here.
    quiet = ["tracking.enabled=false", "train.eval_every_steps=0"]
    params = [*own, *quiet, *task.params, *overrides]
    config = qsweep.load_config(preset=task.preset, overrides=params)
    with TemporaryDirectory() as out, Session.open() as session:
        started = cpu_seconds()
        policy = qsweep.train(config, out, workers=1).policies[seed]
        seconds = cpu_seconds() - started
        trained = read_train_folder(config, Outputs(out), session).task
        if task.is_tabular:
            env = pkgutil.resolve_name(task.env_id)()
            actions = qsweep.load_policy(policy).batch_q_values(env.observations).argmax(1)
            final_return = env.expected_return(actions)
            floor, reference = env.references()
        else:
            final_return = final_metrics(trained, policy, seed)["return"].mean()
            floor, _ = task.floor_and_reference or (math.nan, math.nan)
            reference = reference_of(task, trained, seed)
    turned_on = [key for key, value in trained.choices.items() if is_on(value)]
    return Outcome(final_return, floor, reference, seconds, ", ".join(turned_on))


def print_table(
    pool: ProcessPoolExecutor, tasks: list[Task], overrides: list[str], seeds: range
) -> None:
    print_header(
        "Task", "Auto chose", "Floor", "Reference", "IQM return", "Score", "Worst seed", "CPU s"
    )
    runs = [pool.map(partial(outcome_of, task, overrides), seeds) for task in tasks]
    clipped = []
    for task, outcomes in zip(tasks, runs, strict=True):
        returns, floors, references, seconds, choices = map(np.array, zip(*outcomes, strict=True))
        scores = (returns - floors) / (references - floors)
        clipped.append(min(max(iqm(scores), 0), 1))
        print_row(
            task.name,
            choices[0],
            *(
                f"{value:,.4g}" if abs(value) < 1e4 else f"{value:,.0f}"
                for value in (floors[0], references.mean(), iqm(returns))
            ),
            *(f"{score:.2f}" for score in (iqm(scores), scores.min())),
            f"{np.median(seconds):.1f}",
        )
    print(
        f"\nClipped to 0 to 1, the scores have a mean of {statistics.fmean(clipped):.3f}, "
        f"and the lowest is {min(clipped):.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="GROUP or TASK")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("-S", dest="overrides", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    names = set(options.names or ["tuning", "held-out"])
    if unknown := names - {*GROUPS, *(task.name for tasks in GROUPS.values() for task in tasks)}:
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(machine())
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for group, tasks in GROUPS.items():
            if chosen := [task for task in tasks if names & {group, task.name}]:
                print_table(pool, chosen, options.overrides, seeds)


if __name__ == "__main__":
    main()
