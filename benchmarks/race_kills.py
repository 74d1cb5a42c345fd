"""Kills a race at seeded random moments, resumes it, and compares it with an unbroken one.

Run with `python -m benchmarks.race_kills`. The tests use the same function, with fewer kills.
"""

import argparse
import os
import random
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.kills import Command, files_in

SWEEP = ["sweep", "--preset", "cartpole", "-Strain.total_steps=20000", "-Ssweep.budget=72"]
SWEEP += ["-Strain.eval_every_steps=4000", "-Strain.checkpoint_every_seconds=0.01"]


def strike(trainings: int, seconds: float) -> None:
    """SIGKILL comes this long after that many new trainings have ended."""
    from qsweep.pipeline.cache.store import RunStore

    save = RunStore.save

    def counting(*arguments: Any) -> None:
        nonlocal trainings
        if (trainings := trainings - 1) == 0:
            signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            signal.setitimer(signal.ITIMER_REAL, seconds)
        save(*arguments)

    RunStore.save = counting


def sweep_through(
    kills: int, arguments: Sequence[str], folder: Path, workers: Sequence[int]
) -> None:
    """Each restart takes the next number of workers."""
    luck = random.Random(0)
    for number in range(kills + 1):
        blow = partial(strike, luck.randint(1, 4), 10 ** luck.uniform(-4, -1))
        own = [*arguments, f"--workers={workers[number % len(workers)]}"]
        code, output = Command(folder, own, *[blow] * (number < kills)).finish()
        if code != (-signal.SIGKILL if number < kills else 0):
            raise RuntimeError(f"Call {number + 1} done with code {code}:\n{output}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    with TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        sweep_through(0, SWEEP, whole, workers=[1])
        sweep_through(kills, SWEEP, broken, workers=[2, 1])
        expected, found = (files_in(folder / "outputs/sweep") for folder in (whole, broken))
    differing = [name for name in expected if found.get(name) != expected[name]]
    print(f"After {kills} kills, {len(differing)} of {len(expected)} files differ: {differing}")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
