"""Stacked frames, each stored once, and compressed without loss where there are many."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import lz4.block
import numpy as np

from qsweep.models.replay.ring import Ring

MAX_RAW_BYTES = 1_000_000_000
"""The most bytes of frames that stay raw. Compression costs a small network a fifth of its time."""
ASSUMED_COMPRESSION = 6
"""The ratio that estimates of memory assume. Atari's screens shrink by about 8 to 25 times."""


def is_compressed(frame_shape: Sequence[int], frames: int) -> bool:
    """Whether a store of this many frames compresses them."""
    return frames * math.prod(frame_shape) > MAX_RAW_BYTES


def frame_bytes(frame_shape: Sequence[int], frames: int) -> int:
    """An estimate of the memory that one frame takes, in a store of this many frames."""
    compression = ASSUMED_COMPRESSION if is_compressed(frame_shape, frames) else 1
    return math.prod(frame_shape) // compression


class FrameStore:
    """Holds each observation's newest frame, and rebuilds stacks from the steps before it."""

    def __init__(self, times: int, envs: int, stack_shape: tuple[int, ...]) -> None:
        self._depth = stack_shape[0]
        self._shape = stack_shape[1:]
        self._times = times
        self._envs = envs
        self._is_compressed = is_compressed(self._shape, times * envs)
        blank = self._packed(np.zeros((envs, *self._shape), np.uint8))
        self._frames = np.zeros((times, *blank.shape), blank.dtype)
        """[time, env] frames or, if they are compressed, `bytes` objects."""
        if self._is_compressed:
            self._frames[:] = blank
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
        """Store a step of every environment.

        Args:
            time: How many steps of each environment were stored before this one.
            before: The [env, frame, ...] stacks that were acted on.
            after: The stacks that followed.
            age: [env] numbers of earlier steps in the same episode.
            truncated: [env] bool: the episode ends here, but its last frame is bootstrapped from.
        """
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
        """End the [env] flagged episodes at the newest `time`, keeping the frame that followed."""
        for env in np.flatnonzero(where):
            key = time * self._envs + env + 1  # The key 0 stands for no last frame.
            self._last_frame_keys[time % self._times, env] = key
            stored = self._frames[(time + 1) % self._times, env : env + 1]
            self._last_frames[str(key)] = self._unpacked(stored)[0].copy()

    def before(self, slots: np.ndarray) -> np.ndarray:
        """The stack that each of these steps acted on."""
        return self._stacks(slots, 0)

    def after(self, slots: np.ndarray) -> np.ndarray:
        """The stack after each step. After a termination it is filler, which a 0 discount hides."""
        stacks = self._stacks(slots, 1)
        keys = self._last_frame_keys.take(slots)
        for index in np.flatnonzero(keys):
            stacks[index, -1] = self._last_frames[str(keys[index])]
        return stacks

    def _stacks(self, slots: np.ndarray, newest: int) -> np.ndarray:
        """The stacks that end `newest` steps after these slots, within each slot's episode."""
        first_of_episode = -self._history.take(slots).astype(np.int64)[:, None]
        offsets = np.maximum(np.arange(newest - self._depth + 1, newest + 1), first_of_episode)
        frames = (slots[:, None] + offsets * self._envs) % self._history.size
        return self._unpacked(
            self._frames.reshape(-1, *self._frames.shape[2:]).take(frames, axis=0)
        )

    def get_state(self, written: int) -> dict[str, Any]:
        """What a checkpoint must hold of the store, once `written` times have been added."""
        return {
            "frames": Ring(self._frames, written + 1, unsettled=1),
            "history": Ring(self._history, written, unsettled=0),
            "last_frame_keys": Ring(self._last_frame_keys, written, unsettled=1),
            "last_frames": self._last_frames,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave, which may be from a store with another capacity."""
        ring: Ring = state["frames"]
        if ring.array.dtype == self._frames.dtype:
            self._frames = ring.resized_like(self._frames)
        else:
            # The capacities differ, and only one of the two stores compresses its frames.
            for time in ring.latest_times(self._times):
                frames = self._unpacked(ring.array[time % len(ring.array)])
                self._frames[time % self._times] = self._packed(frames)
        self._history = state["history"].resized_like(self._history)
        self._last_frame_keys = state["last_frame_keys"].resized_like(self._last_frame_keys)
        self._last_frames = state["last_frames"]
