"""Stacked frames, each stored once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.models.replay.ring import Ring


class FrameStore:
    """Holds each observation's newest frame, for one agent, and rebuilds stacks from neighbours.

    Steps are addressed by their position in the flattened [member, row, env] axes.
    """

    def __init__(self, members: int, rows: int, envs: int, stack_shape: tuple[int, ...]) -> None:
        self._depth, *frame_shape = stack_shape
        self._envs, self._span = envs, rows * envs
        self._frames = np.zeros((members, rows, envs, *frame_shape), np.uint8)
        self._history = np.zeros((members, rows, envs), np.uint8)
        self._cut_short = np.zeros((members, rows, envs), bool)
        # The row after an episode's end belongs to the next one, so a last frame that will be
        # bootstrapped from needs another home. Those are rare: one for each time limit.
        self._last_frames: list[dict[str, np.ndarray]] = [{} for _ in range(members)]

    def add(
        self, row: int, before: np.ndarray, after: np.ndarray, age: np.ndarray, cut: np.ndarray
    ) -> None:
        """Store a step, `age` steps into its episode. `cut` marks where that was truncated."""
        self._frames[:, row] = before[:, :, 0, -1]
        self._frames[:, (row + 1) % self._frames.shape[1]] = after[:, :, 0, -1]
        self._history[:, row] = np.minimum(age, self._depth - 1)
        for member, env in np.argwhere(self._cut_short[:, row]):
            del self._last_frames[member][str(row * self._envs + env)]
        self._cut_short[:, row] = False
        self.cut_short(row, cut)

    def cut_short(self, row: int, where: np.ndarray) -> None:
        """End these [member, env] episodes at the newest row, keeping what followed it."""
        for member, env in np.argwhere(where):
            last = self._frames[member, (row + 1) % self._frames.shape[1], env]
            self._last_frames[member][str(row * self._envs + env)] = last.copy()
            self._cut_short[member, row, env] = True

    def before(self, steps: np.ndarray) -> np.ndarray:
        return self._stacks(steps, 0)

    def after(self, steps: np.ndarray) -> np.ndarray:
        """What followed each step. After a termination it is filler, hidden by a discount of 0."""
        stacks = self._stacks(steps, 1)
        for place in np.argwhere(self._cut_short.take(steps)):
            member, step = divmod(steps[tuple(place)], self._span)
            stacks[(*place, 0, -1)] = self._last_frames[member][str(step)]
        return stacks

    def _stacks(self, steps: np.ndarray, newest: int) -> np.ndarray:
        first_of_episode = -self._history.take(steps).astype(np.int64)[..., None]
        offsets = np.maximum(np.arange(newest - self._depth + 1, newest + 1), first_of_episode)
        within = (steps % self._span)[..., None]
        places = steps[..., None] - within + (within + offsets * self._envs) % self._span
        return self._frames.reshape(-1, *self._frames.shape[3:]).take(places[..., None, :], axis=0)

    def get_state(self, written: int) -> dict[str, Any]:
        return {
            "frames": Ring(self._frames, written + 1, 1),
            "history": self._history,
            "cut_short": self._cut_short,
            "last_frames": self._last_frames,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._frames, self._history = state["frames"].array, state["history"]
        self._cut_short, self._last_frames = state["cut_short"], state["last_frames"]
