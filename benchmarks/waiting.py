"""How long users wait around training, beside an earlier commit, in turn on an idle machine.

    python -m benchmarks.waiting [--commit REVISION] [--rounds N] [PART...]

The parts are repro, tracking, compiler, workers, training, own_code, data and tests. Both sides run
the earlier commit's params.yaml, each in a project that its own `qsweep init` has made.
"""

import argparse
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness import CHECKOUT, checkout_of, machine, print_header, print_row, printed_by

TRACKED_CALLS = """
import logging, psutil, qsweep
logging.disable(logging.WARNING)
def cpu_seconds():
    me = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [me, *me.children(recursive=True)])
def call(seed, tracked):
    changes = {"train.seeds": [seed], "train.total_steps": 5000, "tracking.enabled": tracked}
    config = qsweep.load_config(preset="cartpole", overrides=changes)
    before = cpu_seconds()
    qsweep.train(config)
    qsweep.evaluate(config)
    return cpu_seconds() - before
call(0, True)
print(sum(call(seed, True) - call(seed + 10, False) for seed in (1, 2, 3)) / 6)
"""
EQUAL_WORK = """
import os, sys
os.environ["OMP_NUM_THREADS"] = "1"
from benchmarks import workloads
print(workloads.train(getattr(workloads, sys.argv[1]), 1)["rate"])
"""
WORKERS = """
import qsweep
from qsweep.pipeline.runs.default_workers import default_workers
from qsweep.pipeline.task.task import make_task
config = qsweep.load_config()
print(default_workers(make_task(config), len(config.train.seeds)))
"""
DATA_FILES, DATA_BYTES = 10_000, 10**10
BRIEFLY = ("-Strain.total_steps=5000", "-Ssweep.trials=2", "-Stracking.enabled=false")
PEAK_MB = """
import resource, qsweep.pipeline.cli.app as cli
cli.build_app()(["run", "--workers=1", "--fresh"], standalone_mode=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


@dataclass(frozen=True)
class Project:
    source: Path
    folder: Path

    def run(self, *arguments: str, **variables: str) -> tuple[float, str]:
        return self.command([sys.executable, *arguments], **variables)

    def command(self, words: Sequence[str], **variables: str) -> tuple[float, str]:
        """The wall seconds that it takes, and what it prints."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, "PYTHONPATH": str(self.source), **variables}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        started = time.perf_counter()
        printed = subprocess.check_output(
            words,
            cwd=self.folder,
            env=environment,
            text=True,
            stderr=subprocess.STDOUT,
        )
        return time.perf_counter() - started, printed

    def qsweep(self, *arguments: str, **variables: str) -> float:
        return self.run("-m", "qsweep", *arguments, **variables)[0]

    def seeds_seconds(self) -> float:
        """What all seeds together spent on training, which MLflow shows as their row's duration."""
        query = "SELECT max(CAST(value AS REAL)) FROM tags WHERE key = 'qsweep.training_seconds'"
        with closing(sqlite3.connect(self.folder / "mlflow.db")) as store:
            return store.execute(query).fetchone()[0]


class Comparison:
    def __init__(self, earlier: Path, rounds: int) -> None:
        self._earlier, self._rounds = earlier, rounds
        self._params = earlier / "params.yaml"

    @contextmanager
    def _project(self, source: Path, params: Path | None = None) -> Iterator[Project]:
        with TemporaryDirectory() as folder:
            project = Project(source, Path(folder))
            project.qsweep("init", ".")
            shutil.copy(params or self._params, Path(folder, "params.yaml"))
            yield project

    def _in_turn(
        self, names: Sequence[str], measure: Callable[[Path], Sequence[float]], rounds: int = 0
    ) -> None:
        sides = (CHECKOUT, self._earlier)
        taken = [[measure(source) for source in sides] for _ in range(rounds or self._rounds)]
        for index, name in enumerate(names):
            now, then = (median(pair[side][index] for pair in taken) for side in (0, 1))
            print_row(name, *(f"{x:,.{2 * (x < 1000)}f}" for x in (now, then)), f"{now / then:.2f}")

    def repro(self) -> None:
        def measure(source: Path, params: Path | None = None) -> list[float]:
            with self._project(source, params) as project:
                whole = project.run("-m", "dvc", "repro")[0]
                # The start of any workers counts as outside training.
                has_workers = (source / "pipeline/runs/default_workers.py").exists()
                asking = Project(CHECKOUT, project.folder)
                workers = int(asking.run("-c", WORKERS)[1]) if has_workers else 1
                training = project.seeds_seconds() / workers
                return [whole, whole - training, project.run("-m", "dvc", "repro")[0]]

        for source in (CHECKOUT, self._earlier):
            with self._project(source) as project:
                project.qsweep("run")  # This compiles the kernels, and Python's own bytecode.
        names = ("`dvc repro`, s", "of which outside training", "with nothing to do")
        self._in_turn(names, measure)
        defaults = CHECKOUT / "params.yaml"
        with self._project(CHECKOUT, defaults) as project:
            project.qsweep("run")
            peak = float(project.run("-c", PEAK_MB)[1].split()[-1])
        print_row("`dvc repro` on today's defaults, s", f"{measure(CHECKOUT, defaults)[0]:.2f}")
        print_row("Peak MB of all their stages in one process", f"{peak:.0f}")

    def tracking(self) -> None:
        name = "What tracking adds to a Python call after the first, CPU s"
        self._in_turn([name], lambda source: [float(printed_by(source, TRACKED_CALLS))], rounds=1)

    def compiler(self) -> None:
        def measure(source: Path) -> list[float]:
            with self._project(source) as project, TemporaryDirectory() as cache:
                run = ("run", "-S", "tracking.enabled=false", "--out")
                cold, warm = (project.qsweep(*run, out, XDG_CACHE_HOME=cache) for out in "ab")
            return [cold - warm]

        self._in_turn(["The first run's wait for the compiler, s"], measure, rounds=2)

    def workers(self) -> None:
        """Each is the command as a user types it, with MLflow, and it runs once."""
        ten_seeds = ("train", "-S", f"train.seeds={list(range(10))}")
        for name, command in {"the default sweep": ("sweep",), "ten seeds": ten_seeds}.items():

            def measure(source: Path, command: Sequence[str] = command) -> list[float]:
                seconds = []
                with self._project(source) as project:
                    project.qsweep(*command, *BRIEFLY)  # This compiles the kernels.
                for count in (1, 2):
                    with self._project(source) as project:
                        seconds.append(project.qsweep(*command, f"--workers={count}"))
                return [*seconds, seconds[0] / seconds[1]]

            names = (f"One worker on {name}, s", "two workers", "two against one")
            self._in_turn(names, measure, rounds=1)

    def training(self) -> None:
        for name, work in {"Equal work": "CARTPOLE", "A user's objective": "OWN_OBJECTIVE"}.items():
            self._in_turn(
                [f"{name}, steps a CPU second"],
                lambda source, work=work: [float(printed_by(source, EQUAL_WORK, work))],
                rounds=2 * self._rounds - 1,
            )

    def own_code(self) -> None:
        """The default sweep of a CartPole that is the user's own Python."""
        own = ("sweep", "-Senv.id=python_cartpole:OwnCartPole-v0")

        def measure(source: Path) -> list[float]:
            with self._project(source) as project:
                shutil.copy(CHECKOUT / "benchmarks/python_cartpole.py", project.folder)
                project.qsweep("train", *own[1:], *BRIEFLY, "--out=warm")  # This compiles kernels.
                return [project.qsweep(*own)]

        self._in_turn(["The default sweep of a user's CartPole, s"], measure)

    def data(self) -> None:
        """What data that has not changed adds to a rerun, where every file counts as read."""
        with self._project(CHECKOUT) as project:
            source = (CHECKOUT / "benchmarks/python_cartpole.py").read_text()
            (project.folder / "own.py").write_text(f"{source}\nimport pandas\n")
            (project.folder / "params.yaml").write_text("env: {id: 'own:OwnCartPole-v0'}")
            for files in (0, DATA_FILES):
                (project.folder / "data").mkdir(exist_ok=True)
                for number in range(files):
                    with (project.folder / f"data/{number}.parquet").open("wb") as file:
                        file.truncate(DATA_BYTES // files)
                project.run("-m", "dvc", "repro")
                reruns = [project.run("-m", "dvc", "repro")[0] for _ in range(5)]
                name = f"`dvc repro` with nothing to do, beside {files:,} files of data, s"
                print_row(name, f"{median(reruns):.2f}")

    def tests(self) -> None:
        """It runs once. Only if each side's tests have run before are its kernels compiled."""

        def measure(source: Path) -> list[float]:
            project, venv = Project(source, source), source / ".venv"
            if not venv.exists():
                venv.symlink_to(sys.prefix)
            # Make must not install this side into the environment that both share.
            make = ["make", "--old-file=.venv/installed-for-tests"]
            project.run("-m", "compileall", "-q", "envs", "models", "pipeline", "tests")
            project.command([*make, "lint"])
            # A few of the earlier side's tests fail, as they expect to be the installed one.
            seconds, printed = project.command([*make, "--ignore-errors", "test"])
            print(*(line for line in printed.splitlines() if " passed" in line), file=sys.stderr)
            return [seconds]

        self._in_turn(["`make test`, s"], measure, rounds=1)


def main() -> None:
    parts = ("repro", "tracking", "compiler", "workers", "training", "own_code", "data", "tests")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=parts)
    parser.add_argument("--commit", default="c043573", help="by default, qsweep 0.4.0")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    print_header("Measure", "Now", f"At {options.commit}", "Ratio")
    with checkout_of(options.commit) as earlier:
        for part in options.parts:
            getattr(Comparison(earlier, options.rounds), part)()


if __name__ == "__main__":
    main()
