"""MuJoCo's tasks run without a display, and leave nothing behind."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import CHECKOUT

pytest.importorskip("mujoco")

DRAW_TWICE = """
from qsweep.envs.registry import EnvFactory
from qsweep.pipeline.rendering.video import without_devices
import numpy as np
factory = EnvFactory("HalfCheetah-v5")
factory.spec
for _ in range(2):
    with without_devices():
        envs = factory.make_vector(1, render=True)
        envs.reset(np.array([0]), np.array([0]))
        print(np.shape(envs.render(0)))
        envs.close()
"""


def test_it_draws_or_says_why_not_and_never_aborts():
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    command, variables["PYTHONPATH"] = [sys.executable, "-c", DRAW_TWICE], str(CHECKOUT)
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    shape = "()" if "OpenGL, which did not start" in done.stderr else "(480, 480, 3)"
    assert done.stdout.splitlines() == [shape] * 2
    assert "deprecated" not in done.stderr and not list(Path().iterdir())
