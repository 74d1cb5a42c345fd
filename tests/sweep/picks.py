"""A user's environment that is quick to learn, and that can kill the process which plays it."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

import gymnasium
import numpy as np

IS_WORKER = getattr(sys.modules["__main__"], "__file__", "").endswith("worker.py")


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
        if (traps := os.environ.get("PICKS_TRAPS")) and IS_WORKER:
            _spring(Path(traps))
        reward = float(self.numbers[action])
        self.played += 1
        return self._deal(), reward, self.played == self.rounds, False, {}


def _spring(traps):
    """A file `self-N` or `parent-N` kills that process, once, at this one's Nth step."""
    steps_in_this_process = next(vars(os).setdefault("picks_steps", count(1)))  # Ours are reset.
    if steps_in_this_process % 100:
        return
    (traps / f"played-by-{os.getpid()}").write_text(str(Path.cwd()))
    for victim, pid in (("self", os.getpid()), ("parent", os.getppid())):
        try:
            (traps / f"{victim}-{steps_in_this_process}").unlink()
        except FileNotFoundError:
            continue
        os.kill(pid, signal.SIGKILL)
