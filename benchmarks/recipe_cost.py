"""What the defaults cost: a CartPole seed beside an earlier commit's, and each of their parts.

    python -m benchmarks.recipe_cost [--commit REVISION] [--rounds N]

The two sides of each row run in turn, so the machine should be otherwise idle.
"""

import argparse
import inspect
import json
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.harness import (
    CHECKOUT,
    checkout_of,
    cpu_seconds,
    machine,
    print_header,
    print_row,
    printed_by,
)

TIMED = f"""
import sys, time, psutil, qsweep
{inspect.getsource(cpu_seconds)}
def seconds(params, seeds, out):
    with open("params.yaml", "w") as file:
        file.write(params)
    config = qsweep.load_config(overrides={{"train.seeds": seeds, "tracking.enabled": False}})
    started = cpu_seconds()
    qsweep.train(config, out, workers=1)
    return (cpu_seconds() - started) / len(seeds)
seconds(sys.argv[1], [99], "loads the kernels")
print(seconds(sys.argv[1], [0, 1, 2], "timed"))
"""

SHORTER = {"total_steps": 40_000}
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

Side = tuple[Path, str]
"""A source tree, and the params that it trains."""


def print_ratio(name: str, ours: Side, base: Side, rounds: int) -> None:
    pairs = [
        [float(printed_by(source, TIMED, params)) for source, params in (ours, base)]
        for _ in range(rounds)
    ]
    ratios = [own / other for own, other in pairs]
    seconds = (f"{median(side):.2f}" for side in zip(*pairs, strict=True))
    print_row(name, *seconds, f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="b156df6", help="by default, qsweep 0.5.0")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    print_header("Work", "CPU s a seed", "Compared with", "Median ratio (range)")
    scaled, plain = (
        json.dumps(workloads.config_of(replace(workloads.CARTPOLE, scaled=flag)).to_dict())
        for flag in (True, False)
    )
    print_ratio("Equal work, with scaling", (CHECKOUT, scaled), (CHECKOUT, plain), options.rounds)
    for name, (params, key, off) in PARTS.items():
        with_it = json.dumps(params | {"train": SHORTER})
        section, _, field = key.partition(".")
        without = json.dumps(params | {"train": SHORTER, section: {field: off}})
        print_ratio(name, (CHECKOUT, with_it), (CHECKOUT, without), options.rounds)
    with checkout_of(options.commit) as earlier:
        print_ratio("The defaults on CartPole", (CHECKOUT, "{}"), (earlier, "{}"), options.rounds)


if __name__ == "__main__":
    main()
