"""Stacked frames, each stored once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.models.replay.ring import Ring


class FrameStore:
    """Holds each observation's newest frame, and rebuilds stacks from the steps before it."""

    def __init__(self, times: int, envs: int, stack_shape: tuple[int, ...]) -> None:
        self._depth, *frame_shape = stack_shape
        self._times, self._envs = times, envs
        self._frames = np.zeros((times, envs, *frame_shape), np.uint8)
        self._history = np.zeros((times, envs), np.uint8)
        """How many frames before each one belong to its stack and its episode."""
        # The time after an episode's end belongs to the next one, so a last frame that will be
        # bootstrapped from needs another home. Those are rare: one for each time limit.
        self._last_frames: dict[str, np.ndarray] = {}
        self._last_frame_keys = np.zeros((times, envs), np.int64)

    def add(
        self, time: int, before: np.ndarray, after: np.ndarray, age: np.ndarray, cut: np.ndarray
    ) -> None:
        """Store a step, `age` steps into its episode. `cut` marks where that was truncated."""
        now = time % self._times
        self._frames[now] = before[:, -1]
        self._frames[(now + 1) % self._times] = after[:, -1]
        self._history[now] = np.minimum(age, self._depth - 1)
        keys = self._last_frame_keys[now]
        for key in keys[keys > 0]:
            del self._last_frames[str(key)]
        keys[:] = 0
        self.cut_short(time, cut)

    def cut_short(self, time: int, where: np.ndarray) -> None:
        """End these environments' episodes at the newest time, keeping what followed it."""
        for env in np.flatnonzero(where):
            key = self._last_frame_keys[time % self._times, env] = time * self._envs + env + 1
            self._last_frames[str(key)] = self._frames[(time + 1) % self._times, env].copy()

    def before(self, slots: np.ndarray) -> np.ndarray:
        return self._stacks(slots, 0)

    def after(self, slots: np.ndarray) -> np.ndarray:
        """What followed each step. After a termination it is filler, hidden by a discount of 0."""
        stacks, keys = self._stacks(slots, 1), self._last_frame_keys.take(slots)
        for index in np.flatnonzero(keys):
            stacks[index, -1] = self._last_frames[str(keys[index])]
        return stacks

    def _stacks(self, slots: np.ndarray, newest: int) -> np.ndarray:
        first_of_episode = -self._history.take(slots).astype(np.int64)[:, None]
        offsets = np.maximum(np.arange(newest - self._depth + 1, newest + 1), first_of_episode)
        frames = (slots[:, None] + offsets * self._envs) % self._history.size
        return self._frames.reshape(-1, *self._frames.shape[2:]).take(frames, axis=0)

    def get_state(self, written: int) -> dict[str, Any]:
        return {
            "frames": Ring(self._frames, written + 1, 1),
            "history": Ring(self._history, written, 0),
            "last_frame_keys": Ring(self._last_frame_keys, written, 1),
            "last_frames": self._last_frames,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._frames = state["frames"].resized_like(self._frames)
        self._history = state["history"].resized_like(self._history)
        self._last_frame_keys = state["last_frame_keys"].resized_like(self._last_frame_keys)
        self._last_frames = state["last_frames"]
