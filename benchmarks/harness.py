"""Running one measurement in a process of its own, so that none warms or burdens another."""

import io
import os
import platform
import resource
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

CHECKOUT = Path(__file__).resolve().parents[1]
Result = dict[str, Any]


def _with_peak_memory(work: Callable[..., Result], *arguments: Any) -> Result:
    result = work(*arguments)
    return result | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def isolated(work: Callable[..., Result], *arguments: Any) -> Result:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, work, *arguments).result()


@contextmanager
def checkout_of(commit: str) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        yield Path(folder)


def printed_by(source: Path, script: str, *arguments: str) -> bytes:
    """Run a script in an empty folder, with the qsweep of this source tree."""
    environment = {**os.environ, "PYTHONPATH": str(source), "OPENBLAS_NUM_THREADS": "1"}
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.check_output(command, cwd=folder, env=environment)


def cpu_seconds() -> float:
    """Those of this process and of all that it has started, in which a user's code runs."""
    time.sleep(0.1)  # A process that has just ended is counted once it has been waited for.
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def cpu_flags() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""


def machine() -> str:
    names = [line.partition(": ")[2] for line in cpu_flags().splitlines() if "model name" in line]
    return f"{psutil.cpu_count()} cores of {names[0] if names else platform.machine()}"


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
