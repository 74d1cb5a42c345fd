"""A user's environment that is quick to learn, and that can kill the process which plays it."""

import os
import signal
import traceback
from itertools import count
from pathlib import Path

import gymnasium
import numpy as np

_steps = count(1)


class Picks(gymnasium.Env):
    """Pick the largest of three numbers."""

    observation_space = gymnasium.spaces.Box(-1, 1, (3,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, rounds=1):
        if rounds < 1:
            raise ValueError("there must be a round")
        self.rounds = rounds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.played = 0
        return self._deal(), {}

    def _deal(self):
        self.numbers = 2 * self.np_random.random(3, np.float32) - 1
        return self.numbers

    def step(self, action):
        if (traps := os.environ.get("PICKS_TRAPS")) and _is_training():
            _spring(Path(traps))
        reward = float(self.numbers[action])
        self.played += 1
        return self._deal(), reward, self.played == self.rounds, False, {}


def _is_training():
    frames = traceback.walk_stack(None)
    return any(frame.f_code.co_filename.endswith("trainer.py") for frame, _ in frames)


def _spring(traps):
    """A file `self-N` or `command-N` kills that process after N hundred steps of all runs."""
    if next(_steps) % 100:
        return
    (traps / f"played-by-{os.getpid()}").write_text(str(Path.cwd()))
    with (traps / "hundreds").open("ab", buffering=0) as tally:
        tally.write(b".")
        hundreds = tally.tell()
    for victim, pid in (("self", os.getpid()), ("command", os.getsid(0))):
        try:
            (traps / f"{victim}-{hundreds}").unlink()
        except FileNotFoundError:
            continue
        os.kill(pid, signal.SIGKILL)
