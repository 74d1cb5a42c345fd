"""Everything that a run has asked of its environments, by which a new process restores them.

An environment may keep state from one episode to the next, in itself or in its module. Making the
same calls again brings that state back, without qsweep ever looking at it.
"""

import struct
import zlib
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

import numpy as np

HEADER = struct.Struct("<BBII")
"""A call's kind, its role, how many numbers follow, and a checksum of the answer."""


class Role(IntEnum):
    """What a vector of environments is used for."""

    TRAINING = 0
    EVALUATION = 1


class Kind(IntEnum):
    """Which call was made on a vector of environments."""

    OPEN = 0
    RESET = 1
    STEP = 2
    STEP_SOME = 3
    """A step in which each environment's actions end with a flag, which says whether it runs."""
    RESTORE = 4
    """The training environments go back to where they were when they were closed."""
    CLOSE = 5


class ActionHistory:
    """The calls in order, each with a checksum of what the environments answered."""

    def __init__(self) -> None:
        self.calls = bytearray()

    def add(
        self, kind: Kind, role: Role, numbers: np.ndarray, answer: Iterable[np.ndarray] = ()
    ) -> None:
        """Record one call.

        Args:
            numbers: The call's arguments, such as seeds or actions. They are stored as int32.
            answer: What the environments gave back, of which only a checksum is kept.
        """
        checksum = 0
        for part in answer:
            checksum = zlib.crc32(part.data, checksum)
        self.calls += HEADER.pack(kind, role, numbers.size, checksum)
        self.calls += numbers.astype("<i4").tobytes()

    def replay(
        self,
        calls: bytes,
        training_envs: Any,
        open_envs: Callable[[Role, int], Any],
    ) -> bool:
        """Make the calls that follow those made so far, and say whether all were answered alike.

        Args:
            calls: The `calls` of an earlier history, which begin with those of this one.
            training_envs: The open training environments, which record into this history.
            open_envs: Opens this many environments, which record into this history.
        """
        opened = {Role.TRAINING: training_envs}
        state_at_close: dict[str, Any] = {}
        checked = 0
        try:
            while self.calls[checked:] == calls[checked : len(self.calls)]:
                checked = len(self.calls)
                if checked == len(calls):
                    return True
                kind, role, size, _ = HEADER.unpack_from(calls, checked)
                numbers = np.frombuffer(calls, "<i4", size, checked + HEADER.size).astype(np.int64)
                if kind == Kind.OPEN:
                    if role == Role.EVALUATION and role in opened:
                        # The end of an earlier process has closed these, which no call records.
                        opened[role].close()
                        del self.calls[checked:]
                    opened[role] = open_envs(Role(role), int(numbers[0]))
                elif kind == Kind.RESET:
                    indices, seeds = numbers.reshape(2, -1)
                    opened[role].reset(indices, seeds)
                elif kind == Kind.RESTORE:
                    opened[role].set_state(state_at_close)
                elif kind == Kind.CLOSE:
                    if role == Role.TRAINING:
                        state_at_close = opened[role].get_state()
                    opened[role].close()
                else:
                    opened[role].replay_step(numbers, has_flags=kind == Kind.STEP_SOME)
            return False
        finally:
            if Role.EVALUATION in opened:
                opened[Role.EVALUATION].close()
