"""Stacked frames, each stored once, and compressed without loss where there are many."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import lz4.block
import numpy as np

from qsweep.models.replay.ring import Ring

MAX_RAW_BYTES = 1_000_000_000
"""Compression costs a small network a fifth of its time, so a smaller replay goes without."""
ASSUMED_COMPRESSION = 6
"""For estimates of memory. Atari's screens shrink by between about 8 and 25 times."""


def is_compressed(frame_shape: Sequence[int], frames: int) -> bool:
    return frames * math.prod(frame_shape) > MAX_RAW_BYTES


def frame_bytes(frame_shape: Sequence[int], frames: int) -> int:
    return math.prod(frame_shape) // (
        ASSUMED_COMPRESSION if is_compressed(frame_shape, frames) else 1
    )


class FrameStore:
    """Holds each observation's newest frame, and rebuilds stacks from the steps before it."""

    def __init__(self, times: int, envs: int, stack_shape: tuple[int, ...]) -> None:
        self._depth, self._shape = stack_shape[0], stack_shape[1:]
        self._times, self._envs = times, envs
        self._is_compressed = is_compressed(self._shape, times * envs)
        like = self._packed(np.zeros((envs, *self._shape), np.uint8))
        self._frames = np.zeros((times, *like.shape), like.dtype)
        """[time, env] frames or, if they are compressed, `bytes` objects."""
        if self._is_compressed:
            self._frames[:] = like
        self._history = np.zeros((times, envs), np.uint8)
        """How many frames before each one belong to its stack and its episode."""
        # The time after an episode's end belongs to the next one, so a last frame that will be
        # bootstrapped from needs another home. Those are rare: one for each time limit.
        self._last_frames: dict[str, np.ndarray] = {}
        self._last_frame_keys = np.zeros((times, envs), np.int64)

    def _packed(self, frames: np.ndarray) -> np.ndarray:
        if not self._is_compressed:
            return frames
        return np.array([lz4.block.compress(frame.tobytes()) for frame in frames], object)

    def _unpacked(self, stored: np.ndarray) -> np.ndarray:
        if stored.dtype != object:
            return stored
        frames = {packed: lz4.block.decompress(packed) for packed in set(stored.flat)}
        joined = bytearray().join(map(frames.__getitem__, stored.flat))
        return np.frombuffer(joined, np.uint8).reshape(*stored.shape, *self._shape)

    def add(
        self,
        time: int,
        before: np.ndarray,
        after: np.ndarray,
        age: np.ndarray,
        truncated: np.ndarray,
    ) -> None:
        """Store a step, `age` steps into its episode."""
        now = time % self._times
        self._frames[now] = self._packed(before[:, -1])
        self._frames[(now + 1) % self._times] = self._packed(after[:, -1])
        self._history[now] = np.minimum(age, self._depth - 1)
        keys = self._last_frame_keys[now]
        for key in keys[keys > 0]:
            del self._last_frames[str(key)]
        keys[:] = 0
        self.truncate(time, truncated)

    def truncate(self, time: int, where: np.ndarray) -> None:
        """End these environments' episodes at the newest time, keeping what followed it."""
        for env in np.flatnonzero(where):
            key = self._last_frame_keys[time % self._times, env] = time * self._envs + env + 1
            stored = self._frames[(time + 1) % self._times, env : env + 1]
            self._last_frames[str(key)] = self._unpacked(stored)[0].copy()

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
        return self._unpacked(
            self._frames.reshape(-1, *self._frames.shape[2:]).take(frames, axis=0)
        )

    def get_state(self, written: int) -> dict[str, Any]:
        return {
            "frames": Ring(self._frames, written + 1, 1),
            "history": Ring(self._history, written, 0),
            "last_frame_keys": Ring(self._last_frame_keys, written, 1),
            "last_frames": self._last_frames,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        ring: Ring = state["frames"]
        if ring.array.dtype == self._frames.dtype:
            self._frames = ring.resized_like(self._frames)
        else:
            # The state is that of another capacity.
            for time in ring.latest_times(self._times):
                frames = self._unpacked(ring.array[time % len(ring.array)])
                self._frames[time % self._times] = self._packed(frames)
        self._history = state["history"].resized_like(self._history)
        self._last_frame_keys = state["last_frame_keys"].resized_like(self._last_frame_keys)
        self._last_frames = state["last_frames"]
