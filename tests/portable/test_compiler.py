"""The cache of compiled kernels, in processes of their own."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.kills import copy_source

PROGRAM = """
import logging
logging.basicConfig(level="INFO")
from qsweep.models.replay.priorities import importance_weights
import numpy
print(importance_weights(numpy.array([[1.0, 4.0]]), 1.0)[0, 1])
"""


def start(source, cache="cache"):
    variables = {"XDG_CACHE_HOME": str(Path(cache).resolve()), "PYTHONPATH": str(source.parent)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PROGRAM], env=os.environ | variables, **pipes)


def result_of(process):
    output, log = process.communicate()
    return float(output), log.count("Compiling kernels")


def test_kernels_compile_once_for_any_copy_of_the_source_until_a_callee_is_edited(tmp_path):
    first, copy = copy_source(tmp_path / "first"), copy_source(tmp_path / "copy")
    racing = [start(first), start(copy)]
    assert sorted(map(result_of, racing)) == [(0.25, 0), (0.25, 1)]

    callee = copy / "portable.py"
    callee.write_text(callee.read_text().replace("exp(exponent * log", "exp(2 * exponent * log"))
    assert result_of(start(copy)) == (0.0625, 1)
    assert not list(tmp_path.glob("*/qsweep/**/__pycache__/*.nbi"))


def test_a_cache_that_cannot_be_written_costs_time_only(tmp_path):
    Path("a file").touch()
    assert result_of(start(copy_source(tmp_path), cache="a file")) == (0.25, 1)
