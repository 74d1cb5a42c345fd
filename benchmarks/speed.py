"""qsweep beside Stable-Baselines3 on equal work, in turn, on an otherwise idle machine.

    python -m benchmarks.speed [--rounds N] [PART...]

The parts are loops, members, overheads, sweeps and workers. Together they take about half an hour.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks import stable_baselines, workloads
from benchmarks.harness import Result, cpu_flags, isolated, machine, print_header, print_row
from benchmarks.workloads import CARTPOLE, PONG


def middle(results: Sequence[Result], key: str = "rate") -> float:
    return median(result[key] for result in results)


def loops(rounds: int) -> None:
    pong = {"Pong, fp32": (1, "fp32")}
    if "bf16" in cpu_flags():
        pong["Pong, bf16"] = (1, "bf16")
    cartpole = {"CartPole, 1 seed": (1, "fp32"), "CartPole, 16 seeds": (16, "fp32")}
    print_header(
        *("Work", "Steps a CPU second", "Peer's", "Median ratio (range)"),
        *("Peak MB", "Peer's", "Share of the fp32 floor"),
    )
    for work, variants in ((CARTPOLE, cartpole), (PONG, pong)):
        theirs, ours = [], {name: [] for name in variants}
        for _ in range(rounds):
            theirs.append(isolated(stable_baselines.train, work))
            for name, variant in variants.items():
                ours[name].append(isolated(workloads.train, work, *variant))
        floor = isolated(workloads.floor_rate, work)["rate"]
        for name, own in ours.items():
            ratios = [a["rate"] / b["rate"] for a, b in zip(own, theirs, strict=True)]
            print_row(
                *(name, f"{middle(own):,.0f}", f"{middle(theirs):,.0f}"),
                f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                *(f"{middle(side, 'peak_mb'):.0f}" for side in (own, theirs)),
                f"{middle(own) / floor:.0%}",
            )


def members(rounds: int) -> None:
    print_header("Members in one batch", "Steps a CPU second", "Cost against one", "Peak MB")
    alone = None
    for count in (1, 4, 16, 64, 256):
        work = replace(CARTPOLE, steps=max(16_000 // count, 640))
        results = [isolated(workloads.train, work, count) for _ in range(min(rounds, 2))]
        alone = alone or middle(results)
        cost = count * alone / middle(results)
        print_row(
            count, f"{middle(results):,.0f}", f"{cost:.1f}", f"{middle(results, 'peak_mb'):.0f}"
        )


def seconds_of(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "qsweep", *arguments], capture_output=True)
    return time.perf_counter() - started


def default_run(times: int, tracked: bool) -> Result:
    """The shipped params with `times` the steps: one seed, unless it is tracked."""

    import qsweep
    from qsweep.pipeline.stages import train as stage

    overrides = {"tracking.enabled": tracked, "train.total_steps": 200_000 * times}
    overrides |= {} if tracked else {"train.seeds": [0]}
    config = qsweep.load_config(preset="cartpole", overrides=overrides)
    tracker = stage.tracker_for(config)
    stage.tracker_for = lambda config: tracker
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        started = time.process_time()
        stage.train(config)
        seconds = time.process_time() - started
    return {"seconds": seconds, "mlflow": tracker.report.cpu_seconds_after_startup}


def overheads(rounds: int) -> None:
    print_header("Overhead", "Median")
    refused = ("train", "--preset", "cartpole", "-S", "agent.gamma=9.9")
    for name, arguments in (("`qsweep --help`", ("--help",)), ("Refusing bad params", refused)):
        print_row(name, f"{median(seconds_of(*arguments) for _ in range(3 * rounds)):.2f} s")
    run = isolated(default_run, 1, True)
    share = run["mlflow"] / (run["mlflow"] + run["seconds"])
    print_row("MLflow's share of the default run's CPU time, after start-up", f"{share:.1%}")
    short, long = (isolated(default_run, times, False) for times in (1, 10))
    print_row(
        "Ten times the steps, one seed",
        f"{long['seconds'] / short['seconds']:.1f} times the CPU time; "
        f"peak {long['peak_mb']:.0f} MB against {short['peak_mb']:.0f}",
    )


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


def workers(rounds: int) -> None:
    """The command as a user types it, with pruning, MLflow and the re-test. It runs once each."""
    print_header("Workers on the default sweep", "Seconds", "Against one")
    seconds = {}
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            seconds[count] = seconds_of("sweep", "--preset", "cartpole", f"--workers={count}")
            assert Path("outputs/sweep/result.json").exists(), "the sweep failed"
        print_row(count, f"{seconds[count]:.0f}", f"{seconds[1] / seconds[count]:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (loops, members, overheads, sweeps, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", type=parts.__getitem__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    for part in options.parts or parts.values():
        part(options.rounds)


if __name__ == "__main__":
    main()
