"""A closed terminal or pipe saves the run's state, as SIGTERM does."""

import os
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

from tests.helpers import CHECKOUT, tiny, write_params

CHATTY = """
from tests.envs.others import Sides

class Chatty(Sides):
    def step(self, action):
        if self.played == 500:
            print("step", flush=True)
        return super().step(action)
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["SIGHUP", "closed pipe"])
def test_the_step_is_saved(how):
    Path("chatty.py").write_text(CHATTY)
    endless = {"train.total_steps": 10**9, "train.log_every_steps": 10**6}
    own = {"env.id": "chatty:Chatty", "env.kwargs.steps": 600, "train.eval_every_steps": 0}
    write_params(tiny(changes=endless | own | {"env.num_envs": 1}))
    with subprocess.Popen(
        [sys.executable, "-m", "qsweep", "train"],
        env=os.environ | {"PYTHONPATH": str(CHECKOUT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # nohup may run the tests.
    ) as process:
        # Its checks play at most two episodes before training starts.
        assert len(list(islice((line for line in process.stdout if line == b"step\n"), 5))) == 5
        if how == "SIGHUP":
            process.send_signal(signal.SIGHUP)
            assert b"is saved" in process.stdout.read()
        process.stdout.close()
        assert process.wait(60) == 128 + signal.SIGHUP
    assert list(Path("outputs/.qsweep/resume/train").glob("*/checkpoint-*"))
