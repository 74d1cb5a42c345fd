"""How the preset few-steps scores on small budgets, and its CPU time beside RL Zoo's DQN recipes.

    python -m benchmarks.few_steps

It takes about 45 minutes on one core. Half of that is Zoo's, whose measurements are kept in
outputs/zoo-table and are not made again.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks.harness import machine, print_header, print_row
from benchmarks.recipe import HELD_OUT, TUNING, Task, outcome_of, print_table
from benchmarks.zoo_table import EPISODES, kept_zoo
from qsweep.pipeline.analysis.statistics import iqm

PRESET, SEEDS = "few-steps", range(1000, 1005)
SHORT_BUDGETS = {
    "CartPole-v1": 15_000,
    "Acrobot-v1": 30_000,
    "MountainCar-v0": 40_000,
    "LunarLander-v3": 50_000,
}
"""Each task is also trained for as many steps as Zoo's recipe takes."""


def print_beside_zoo(pool: ProcessPoolExecutor) -> None:
    print_header(
        *("Task", "Steps", "IQM return", "Worst seed", "CPU s a seed", "Share of Zoo's time"),
        *("Zoo's return", "Zoo's CPU s"),
    )
    for env_id, short_budget in SHORT_BUDGETS.items():
        task, zoo = Task(env_id, episodes=EPISODES, preset=PRESET), kept_zoo(env_id, seed=0)
        theirs = f"{zoo['score']:.1f}", f"{zoo['cpu_seconds']:.0f}"
        for steps, beside in ((zoo["steps"], theirs), (short_budget, ("", ""))):
            runs = list(pool.map(partial(outcome_of, task, [f"train.total_steps={steps}"]), SEEDS))
            returns = np.array([run.final_return for run in runs])
            median = np.median([run.seconds for run in runs])
            print_row(
                *(env_id, f"{steps:,}", f"{iqm(returns):.1f}", f"{returns.min():.1f}"),
                *(f"{median:.1f}", f"{median / zoo['cpu_seconds']:.1%}", *beside),
            )


def main() -> None:
    print(machine())
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        print_beside_zoo(pool)
        for tasks in (TUNING, HELD_OUT):
            print_table(pool, [task._replace(preset=PRESET) for task in tasks], [], SEEDS)


if __name__ == "__main__":
    main()
