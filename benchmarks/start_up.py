"""What each shortcut at start-up saves: the same work is timed with it and without it.

python -m benchmarks.start_up [PART...]

The parts are sender, imports, charts, compiler and digest.
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import CHECKOUT, machine, print_header, print_row
from benchmarks.waiting import Project

SHORT_RUN = """
import sys, qsweep, qsweep.compiler as compiler
exec(sys.argv[1])
changes = {"train.seeds": [0], "train.total_steps": 3000, "tracking.enabled": False}
qsweep.train(qsweep.load_config(preset="general", overrides=changes), fresh=True)
"""
IMPORT = """
import importlib, sys, time, qsweep.pipeline.stages.all_stages
started = time.perf_counter()
importlib.import_module(sys.argv[1])
print(time.perf_counter() - started)
"""
CHARTS = """
import io, time
from qsweep.pipeline.analysis import plots
from qsweep.pipeline.diagnosis.chart import chart_of
rows = [{"seed": seed, "step": step, "y": step * seed} for seed in range(5) for step in range(100)]
def seconds(draw):
    draw()
    started = time.perf_counter()
    for panel in range(6):
        draw()
    return time.perf_counter() - started
print(seconds(lambda: chart_of(rows, {"y": "y"}, {}, is_log=False)))
print(seconds(lambda: plots.learning_curves({"y": rows}, "y").savefig(io.BytesIO(), format="svg")))
"""
DIGEST = """
import time
from qsweep.pipeline.cache.own_code import run_code
started = time.perf_counter()
run_code()
print(time.perf_counter() - started)
"""


@contextmanager
def _project() -> Iterator[Project]:
    with TemporaryDirectory() as folder:
        yield Project(CHECKOUT, Path(folder))


def _print(name: str, with_it: float, without: float) -> None:
    print_row(name, f"{with_it:.2f}", f"{without:.2f}", f"{without - with_it:.2f}")


def _repro_seconds(old: str = "", new: str = "") -> float:
    """The time of `dvc repro` on the defaults, after one replacement in dvc.yaml."""
    with _project() as project:
        project.qsweep("init", ".")
        stages = project.folder / "dvc.yaml"
        stages.write_text(stages.read_text().replace(old, new))
        return project.run("-m", "dvc", "repro")[0]


def sender() -> None:
    _repro_seconds()  # This compiles the kernels.
    usual = _repro_seconds()
    alone = _repro_seconds("cmd: python", "cmd: env -u DVC_STAGE python")
    _print("`dvc repro`: its stages share one sender", usual, alone)


def imports() -> None:
    with _project() as project:
        for module in ("torch", "mlflow", "pandas", "pyarrow.compute", "pygame"):
            seconds = float(project.run("-c", IMPORT, module)[1].split()[-1])
            _print(f"A command that does not import {module}", 0, seconds)


def charts() -> None:
    with _project() as project:
        own, matplotlib = map(float, project.run("-c", CHARTS)[1].split()[-2:])
    _print("The report's six charts are drawn without Matplotlib", own, matplotlib)


def compiler() -> None:
    with _project() as project, TemporaryDirectory() as first, TemporaryDirectory() as second:

        def seconds(change: str, cache: str) -> float:
            return project.run("-c", SHORT_RUN, change, XDG_CACHE_HOME=cache)[0]

        plain = seconds("del compiler._Kernel._numba_type_", second)
        _print("A first run: callees are optimised once", seconds("", first), plain)
        quick = min(seconds("", first) for _ in range(3))
        slow = min(seconds("del compiler._Cache.load_overload", first) for _ in range(3))
        _print("A later run: kernels load without numba's compiler", quick, slow)


def digest() -> None:
    with _project() as project, TemporaryDirectory() as cache:
        cold, warm = (float(project.run("-c", DIGEST, XDG_CACHE_HOME=cache)[1]) for _ in range(2))
    _print("Each stage and worker: the digest of qsweep's code is kept", warm, cold)


def main() -> None:
    parts = {part.__name__: part for part in (sender, imports, charts, compiler, digest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    options = parser.parse_args()
    print(machine())
    print_header("Shortcut", "Seconds with it", "Without it", "Saved")
    for name in options.parts:
        parts[name]()


if __name__ == "__main__":
    main()
