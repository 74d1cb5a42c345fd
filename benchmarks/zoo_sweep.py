"""The default sweep beside RL Zoo's own `--optimize`, on LunarLander with ten CPU-minutes each.

    python -m benchmarks.zoo_sweep

It needs `pip install rl_zoo3`. Zoo tunes its DQN with its default space, sampler and pruner, until
its CPU time is up. Its score is its best trial's own value, which flatters it, since that trial is
not trained again on fresh seeds as ours is. Both measurements are kept, as in `sweeps`.
"""

import os
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import optuna

from benchmarks.harness import machine, print_header, print_row
from benchmarks.recipe import TUNING, Task
from benchmarks.sweeps import measured, swept

MINUTES = 10.0
(TASK,) = (task for task in TUNING if task.name == "LunarLander-v3")


def zoo_optimised(task: Task, minutes: float) -> dict[str, Any]:
    """The value and the state of each trial that Zoo has begun when its time is up."""

    def limit_cpu_time() -> None:
        seconds = round(60 * minutes)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

    with TemporaryDirectory() as folder:
        storage = f"sqlite:///{Path(folder, 'study.db')}"
        options = f"--algo dqn --env {task.env_id} --optimize --seed 0 --num-threads 1 --verbose 0"
        command = [sys.executable, "-m", "rl_zoo3.train", *options.split()]
        command += ["--storage", storage, "--study-name", "zoo", "--no-optim-plots"]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run(command, cwd=folder, env=environment, preexec_fn=limit_cpu_time, check=False)
        trials = optuna.load_study(study_name="zoo", storage=storage).trials
    return {
        "values": [trial.value for trial in trials if trial.value is not None],
        "states": Counter(trial.state.name.lower() for trial in trials),
    }


def main() -> None:
    print(machine())
    print_header("Search", "Return", "Trials")
    zoo = measured(zoo_optimised, TASK, MINUTES)
    states = ", ".join(f"{count} {state}" for state, count in zoo["states"].items())
    print_row("RL Zoo", f"{max(zoo['values']):.0f}" if zoo["values"] else "none", states)
    ours = measured(swept, TASK, MINUTES)
    floor, reference = TASK.floor_and_reference
    print_row("qsweep", f"{floor + ours['score'] * (reference - floor):.0f}", len(ours["trials"]))
    print(f"\nqsweep took {ours['minutes']:.1f} CPU minutes. Its verdict: {ours['verdict']}.")


if __name__ == "__main__":
    main()
