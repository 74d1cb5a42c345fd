"""What the defaults cost: a CartPole seed beside an earlier commit's, and the scaling alone.

    python -m benchmarks.recipe_cost [--commit REVISION] [--rounds N]

The two sides of each row run in turn, so the machine should be otherwise idle.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.harness import CHECKOUT, checkout_of, machine, print_header, print_row, printed_by

TIMED = """
import json, sys, time, qsweep
def seconds(params, seeds, out):
    with open("params.yaml", "w") as file:
        file.write(params)
    config = qsweep.load_config(overrides={"train.seeds": seeds, "tracking.enabled": False})
    started = time.process_time()
    qsweep.train(config, out, workers=1)
    return (time.process_time() - started) / len(seeds)
seconds(sys.argv[1], [99], "loads the kernels")
print(seconds(sys.argv[1], [0, 1, 2], "timed"))
"""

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
    parser.add_argument("--commit", default="c043573", help="by default, qsweep 0.4.0")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    print_header("Work", "CPU s a seed", "Compared with", "Median ratio (range)")
    scaled, plain = (
        json.dumps(workloads.config_of(replace(workloads.CARTPOLE, scaled=flag)).to_dict())
        for flag in (True, False)
    )
    print_ratio("Equal work, with scaling", (CHECKOUT, scaled), (CHECKOUT, plain), options.rounds)
    with checkout_of(options.commit) as earlier:
        print_ratio("The defaults on CartPole", (CHECKOUT, "{}"), (earlier, "{}"), options.rounds)


if __name__ == "__main__":
    main()
