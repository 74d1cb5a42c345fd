"""The cache of compiled kernels, in processes of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import qsweep
from qsweep import compiler
from qsweep.packages import source_files

PROGRAM = """
import logging
logging.basicConfig(level="INFO")
from qsweep.models.replay.priorities import importance_weights
import numpy
print(importance_weights(numpy.array([[1.0, 4.0]]), 1.0)[0, 1])
"""


def copy_source(folder):
    """The package as a wheel would install it."""
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(qsweep.__file__).parent, folder / "qsweep", ignore=ignored)


def start(source, cache="cache", first=""):
    variables = {"XDG_CACHE_HOME": str(Path(cache).resolve()), "PYTHONPATH": str(source.parent)}
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    return subprocess.Popen(
        [sys.executable, "-c", first + PROGRAM], env=os.environ | variables, **pipes
    )


def result_of(process):
    output, log = process.communicate()
    return float(output), log.count("Compiling kernels")


@pytest.mark.slow
def test_kernels_compile_once_for_any_copy_of_the_source_until_a_callee_is_edited(tmp_path):
    first, copy = copy_source(tmp_path / "first"), copy_source(tmp_path / "copy")
    racing = [start(first), start(copy)]
    assert sorted(map(result_of, racing)) == [(0.25, 0), (0.25, 1)]

    callee = copy / "portable.py"
    callee.write_text(callee.read_text().replace("exp(exponent * log", "exp(2 * exponent * log"))
    assert result_of(start(copy)) == (0.0625, 1)
    assert not list(tmp_path.glob("*/qsweep/**/__pycache__/*.nbi"))


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_costs_time_only(tmp_path):
    Path("a file").touch()
    assert result_of(start(copy_source(tmp_path), cache="a file")) == (0.25, 1)


@pytest.mark.slow
def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path):
    source = copy_source(tmp_path)
    result_of(start(source))
    for pattern in ("*.nbc", "*.nbi"):
        for file in Path("cache").rglob(pattern):
            file.write_bytes(b"")
        assert result_of(start(source)) == (0.25, 1)
    assert result_of(start(source)) == (0.25, 0)


@pytest.mark.slow
def test_a_full_disk_costs_time_only_and_a_wait_is_explained(tmp_path):
    full = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
    full += "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    impatient = "import qsweep.compiler as c; c.SECONDS_OF_SILENCE = 0.1\n"
    impatient += "print(c.CACHE_FOLDER, flush=True); input()\n"
    process = start(copy_source(tmp_path), first=full + impatient)
    with FileLock(Path(process.stdout.readline().strip(), "lock")):
        print(file=process.stdin, flush=True)
        assert "Waiting for another process" in process.stderr.readline()
    assert result_of(process) == (0.25, 1)


@pytest.mark.parametrize(
    ("file", "counts"),
    [
        ("pipeline/training/episode_stats.py", True),
        ("models/scaling.py", True),
        ("models/kernels/codegen.py", True),
        ("models/replay/prefetch.py", True),
        ("models/actor.py", False),
    ],
)
def test_the_cache_follows_every_kernel_and_constant(file, counts, monkeypatch):
    files, before = source_files(), compiler._cache_folder()
    Path("edited.py").write_bytes(files[file].read_bytes() + b"EDITED = True\n")
    monkeypatch.setattr(compiler, "source_files", lambda: files | {file: Path("edited.py")})
    assert (compiler._cache_folder() != before) == counts


def test_source_with_windows_line_endings_has_the_same_cache(monkeypatch):
    copies, before = {}, compiler._cache_folder()
    for number, (name, path) in enumerate(source_files().items()):
        copies[name] = Path(f"{number}.py")
        copies[name].write_text(path.read_text("utf-8"), "utf-8", newline="\r\n")
    monkeypatch.setattr(compiler, "source_files", lambda: copies)
    assert compiler._cache_folder() == before
