"""Ctrl-C, SIGTERM and a closed terminal, held back until training is between two steps."""

import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, BinaryIO

from qsweep.errors import Interrupted

HANG_UP = getattr(signal, "SIGHUP", signal.SIGTERM)
CLOSED_OUTPUT = (errno.EPIPE, errno.EIO, errno.EINVAL)
"""The errors of a closed pipe, a closed terminal, and a closed pipe on Windows."""


def stopping_signals() -> set[signal.Signals]:
    """`nohup` has asked for a closed terminal to be ignored."""
    is_ignored = signal.getsignal(HANG_UP) == signal.SIG_IGN
    return {signal.SIGINT, signal.SIGTERM} | (set() if is_ignored else {HANG_UP})


class _Output(io.RawIOBase):
    """Writes through Python's own stream, as a Windows console does not take UTF-8 bytes."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, data: Any) -> int:
        try:
            return self._stream.write(data)
        except OSError as error:
            if error.errno not in CLOSED_OUTPUT:
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            signal.raise_signal(HANG_UP)
            return len(data)


def hang_up_when_output_closes() -> None:
    """A print into a closed pipe or terminal would otherwise raise in the middle of a step."""
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            # Under `python -u` there is no buffer in between.
            output = io.BufferedWriter(_Output(getattr(stream.buffer, "raw", stream.buffer)))
            # Windows encodes a pipe or a file in a code page, which lacks most of Unicode.
            text = io.TextIOWrapper(
                output, stream.encoding, "backslashreplace", line_buffering=True
            )
            setattr(sys, name, text)


@contextmanager
def held_signals(into: list[int] | None = None) -> Iterator[list[int]]:
    """Yield a list that a signal is put in. Ctrl-C after that interrupts at once."""
    received = [] if into is None else into

    def hold(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise Interrupted(number)
        received.append(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, hold) for number in stopping_signals() if on_main_thread
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
