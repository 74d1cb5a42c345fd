"""What a whole `qsweep run` costs on a user's environment, beside an earlier commit.

    python -m benchmarks.scoring_cost [--commit REVISION] [--rounds N] [PART...]

The part `scoring` runs two tasks: one whose greedy policy gets stuck in episodes with no time
limit, and one whose constructor is slow, with two baselines and two conditions.
"""

import argparse
import inspect
import json
from pathlib import Path
from statistics import median

from benchmarks.harness import (
    CHECKOUT,
    checkout_of,
    cpu_seconds,
    machine,
    print_header,
    print_row,
    printed_by,
)

ENVIRONMENTS = '''
import time

import gymnasium
import numpy as np
from gymnasium import spaces

class Errand(gymnasium.Env):
    """A walk to a goal on a 4 by 4 floor. Only the goal pays, and the walls stop a move."""

    observation_space = spaces.Box(0, 3, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def __init__(self, seconds=0.0, cost=0.0, limit=None):
        self.cost = cost
        self.limit = limit
        started = time.process_time()
        while time.process_time() - started < seconds:
            pass
        with open("instances", "a") as file:
            file.write(".")

    def seen(self):
        return np.array([*self.place, *self.goal], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.zeros(2)
        self.goal = self.np_random.integers(1, 4, 2)
        self.steps = 0
        return self.seen(), {}

    def step(self, action):
        self.place = np.clip(self.place + [(0, 1), (1, 0), (0, -1), (-1, 0)][action], 0, 3)
        self.steps += 1
        arrived = bool((self.place == self.goal).all())
        return self.seen(), arrived - self.cost, arrived, self.steps == self.limit, {}

def across_first(seen):
    return int(seen[0] < seen[2])

def up_first(seen):
    return int(seen[1] >= seen[3])
'''
STUCK = {
    "env": {"id": "floors:Errand", "num_envs": 4},
    "agent": {"warmup_steps": 200},
    "train": {"seeds": [0], "total_steps": 3000},
}
SLOW_TO_MAKE = {
    "env": {"id": "floors:Errand", "kwargs": {"seconds": 0.05, "cost": 0.01, "limit": 50}},
    "train": {"total_steps": 60_000},
    "evaluate": {
        "episodes": 50,
        "baselines": {"across": "floors:across_first", "up": "floors:up_first"},
        "conditions": {"dear": {"env.kwargs.cost": 0.05}, "brief": {"env.kwargs.limit": 10}},
    },
}
TASKS = {"A policy that gets stuck": STUCK, "A constructor of 50 ms": SLOW_TO_MAKE}
RUN = """
import json, psutil, sys, time
from contextlib import redirect_stdout
from pathlib import Path
from qsweep.pipeline.cli.app import build_app
Path("floors.py").write_text(sys.argv[1])
Path("params.yaml").write_text(sys.argv[2])
with redirect_stdout(sys.stderr):
    build_app()(["run", "--workers=1", "-Stracking.enabled=false"], standalone_mode=False)
metrics = json.loads(Path("outputs/evaluate/metrics.json").read_text())
steps = json.loads(Path("outputs/train/summary.json").read_text())["env_steps"]
print(json.dumps({
    "CPU s": cpu_seconds(),
    "instances made": len(Path("instances").read_text()),
    "steps of periodic evaluation": steps["evaluations"],
    "steps of `evaluate`": metrics["env_steps"],
    "mean length of an episode": metrics["length"]["mean"],
}))
"""


def _run(source: Path, params: dict[str, object]) -> dict[str, float]:
    script = inspect.getsource(cpu_seconds) + RUN  # An earlier commit's harness may lack it.
    return json.loads(printed_by(source, script, ENVIRONMENTS, json.dumps(params)))


def scoring(earlier: Path, rounds: int) -> None:
    sides = (CHECKOUT, earlier)
    for source in sides:
        _run(source, STUCK | {"evaluate": {"max_episode_steps": 20}})  # This compiles the kernels.
    for task, params in TASKS.items():
        taken = [[_run(source, params) for source in sides] for _ in range(rounds)]
        for measure in taken[0][0]:
            now, then = (median(pair[side][measure] for pair in taken) for side in (0, 1))
            figures = [f"{value:,.1f}".removesuffix(".0") for value in (now, then)]
            print_row(f"{task}: {measure}", *figures, f"{now / then:.2f}")


def main() -> None:
    parts = {"scoring": scoring}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--commit", default="b156df6")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    print_header("Measure", "Now", f"At {options.commit}", "Ratio")
    with checkout_of(options.commit) as earlier:
        for part in options.parts:
            parts[part](earlier, options.rounds)


if __name__ == "__main__":
    main()
