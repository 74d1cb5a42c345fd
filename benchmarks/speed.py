"""qsweep beside Stable-Baselines3 on equal work, in turn, on an otherwise idle machine.

    python -m benchmarks.speed [--rounds N] [PART...]

The parts are cartpole, minatar, pong, overheads and sweeps. They take about half an hour.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from statistics import median

from benchmarks import stable_baselines, workloads
from benchmarks.harness import Result, cpu_flags, isolated, machine, print_header, print_row
from benchmarks.workloads import CARTPOLE, MINATAR, OWN_OBJECTIVE, PONG, PYTHON_CARTPOLE, Workload


def middle(results: Sequence[Result], key: str = "rate") -> float:
    return median(result[key] for result in results)


def cartpole(rounds: int) -> None:
    """The peer steps Gymnasium's Python CartPole, so one measurement of it serves every row."""
    ours = {
        "CartPole, 1 seed": (CARTPOLE, 1),
        "CartPole, 16 seeds": (CARTPOLE, 16),
        "A user's CartPole in Python, 1 seed": (PYTHON_CARTPOLE, 1),
        "A user's objective in PyTorch, 1 seed": (OWN_OBJECTIVE, 1),
    }
    beside_the_peer(CARTPOLE, ours, rounds)


def minatar(rounds: int) -> None:
    beside_the_peer(MINATAR, {"MinAtar's Breakout": (MINATAR, 1)}, rounds)


def pong(rounds: int) -> None:
    precisions = ("fp32", "bf16") if "bf16" in cpu_flags() else ("fp32",)
    beside_the_peer(PONG, {f"Pong, {one}": (PONG, 1, one) for one in precisions}, rounds)


def beside_the_peer(work: Workload, variants: dict[str, tuple], rounds: int) -> None:
    print_header(
        *("Work", "Steps a CPU second", "Peer's", "Median ratio (range)", "Start-up, s", "Peer's"),
        *("Peak MB", "Peer's", "Share of the fp32 floor"),
    )
    theirs, ours = [], {name: [] for name in variants}
    for _ in range(rounds):
        theirs.append(isolated(stable_baselines.train, work))
        for name, variant in variants.items():
            ours[name].append(isolated(workloads.train, *variant))
    floor = isolated(workloads.floor_rate, work)["rate"]
    for name, own in ours.items():
        ratios = [a["rate"] / b["rate"] for a, b in zip(own, theirs, strict=True)]
        print_row(
            *(name, f"{middle(own):,.0f}", f"{middle(theirs):,.0f}"),
            f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            *(f"{middle(side, 'start_up'):.1f}" for side in (own, theirs)),
            *(f"{middle(side, 'peak_mb'):.0f}" for side in (own, theirs)),
            f"{middle(own) / floor:.0%}",
        )


def seconds_of(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "qsweep", *arguments], capture_output=True)
    return time.perf_counter() - started


def overheads(rounds: int) -> None:
    print_header("Overhead", "Median")
    refused = ("train", "--preset", "cartpole", "-S", "agent.gamma=9.9")
    for name, arguments in (("`qsweep --help`", ("--help",)), ("Refusing bad params", refused)):
        print_row(name, f"{median(seconds_of(*arguments) for _ in range(3 * rounds)):.2f} s")


def sweeps(rounds: int) -> None:
    """The peer's side takes minutes, so it runs once, between ours."""
    two = [isolated(workloads.sweep, 2)]
    theirs = isolated(stable_baselines.sweep, 2)
    two += [isolated(workloads.sweep, 2) for _ in range(min(rounds, 2) - 1)]
    one = isolated(workloads.sweep, 1)
    print_header("Sweep of 32 trials x 3 seeds", "Seconds", "Against two workers")
    for name, rate in (
        ("qsweep, 2 workers", middle(two)),
        ("qsweep, 1 worker", one["rate"]),
        ("Stable-Baselines3 + Optuna, 2 processes", theirs["rate"]),
    ):
        print_row(name, f"{1 / rate:.1f}", f"{middle(two) / rate:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (cartpole, minatar, pong, overheads, sweeps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", type=parts.__getitem__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    for part in options.parts or parts.values():
        part(options.rounds)


if __name__ == "__main__":
    main()
