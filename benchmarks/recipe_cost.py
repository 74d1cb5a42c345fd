"""What each part of the defaults costs, beside the same task without it.

    python -m benchmarks.recipe_cost [--rounds N]

The two sides of each row run in turn, so the machine should be otherwise idle.
"""

import argparse
from dataclasses import replace

from benchmarks import workloads
from benchmarks.harness import CHECKOUT, machine, print_header
from benchmarks.throughput import SEED, figure_of, print_ratio

SEEDS = 3
STEPS = 40_000
PARTS = {
    "Restock, with a history": (
        {"env": {"id": "benchmarks.tasks.hard:Restock"}},
        "model.history",
        0,
    ),
    "DeepSea, with novelty": ({"env": {"id": "qsweep/DeepSea-v0"}}, "agent.novelty", 0),
    "Sequencing, with rows": (
        {"env": {"id": "benchmarks.tasks.hard:Sequencing"}},
        "model.torso",
        "none",
    ),
}
"""A task for each part that `auto` turns on, with the key and the value that leave it off."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(machine())
    print_header("Work", "CPU s a seed", "Compared with", "Median ratio (range)")

    def compare(name: str, steps: int, *sides: dict) -> None:
        with_it, without = (figure_of(CHECKOUT, SEED, params, SEEDS, steps) for params in sides)
        print_ratio(name, with_it, without, rounds)

    works = [replace(workloads.CARTPOLE, scaled=flag) for flag in (True, False)]
    sides = [workloads.config_of(work).to_dict() for work in works]
    compare("Equal work, with scaling", workloads.CARTPOLE.steps, *sides)
    for name, (params, key, off) in PARTS.items():
        section, _, field = key.partition(".")
        compare(name, STEPS, params, params | {section: {field: off}})


if __name__ == "__main__":
    main()
