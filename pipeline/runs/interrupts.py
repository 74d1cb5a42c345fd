"""Ctrl-C and SIGTERM, held back until training is between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from qsweep.errors import Interrupted

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Yield a list that a signal is put in. Ctrl-C after that interrupts at once."""
    received: list[int] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise Interrupted(number)
        received.append(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, hold) for number in SIGNALS if on_main_thread}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
