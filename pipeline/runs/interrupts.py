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
from typing import Any

from qsweep.errors import Interrupted

HANG_UP = getattr(signal, "SIGHUP", signal.SIGTERM)


def stopping_signals() -> set[signal.Signals]:
    """`nohup` has asked for a closed terminal to be ignored."""
    is_ignored = signal.getsignal(HANG_UP) == signal.SIG_IGN
    return {signal.SIGINT, signal.SIGTERM} | (set() if is_ignored else {HANG_UP})


class _Output(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            signal.raise_signal(HANG_UP)
            return len(data)


def hang_up_when_output_closes() -> None:
    """A print into a closed pipe or terminal would otherwise raise in the middle of a step."""
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            output = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(output, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Yield a list that a signal is put in. Ctrl-C after that interrupts at once."""
    received: list[int] = []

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
