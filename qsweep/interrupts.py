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
    """The signals that stop a command. A hang-up is left out if it is ignored, as under `nohup`."""
    signals = {signal.SIGINT, signal.SIGTERM}
    if signal.getsignal(HANG_UP) != signal.SIG_IGN:
        signals.add(HANG_UP)
    return signals


class _Output(io.RawIOBase):
    """An output stream that raises the hang-up signal, and no error, once it finds itself closed.

    It writes through Python's own stream, as a Windows console does not take UTF-8 bytes.
    """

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
    """Make a print into a closed pipe or terminal raise the hang-up signal.

    It would otherwise raise an error in the middle of a step.
    """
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
    """Hold back the stopping signals, and yield the list that collects their numbers.

    Once the list holds a signal, Ctrl-C interrupts at once. Only the main thread can hold signals.

    Args:
        into: The list to collect them in, if not a new one.
    """
    received = [] if into is None else into

    def hold(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise Interrupted(number)
        received.append(number)

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        previous_handlers = {number: signal.signal(number, hold) for number in stopping_signals()}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
