"""A local worker process: a line of JSON in, lines of JSON out, until its parent is gone."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import TextIO

STOP = "stop"
"""The line that stands for SIGTERM, which a Windows process can send only to itself."""


def _listen(parent: TextIO, requests: SimpleQueue[str]) -> None:
    """Queue the parent's requests, and end this process when the parent is gone."""
    for line in parent:
        if line.strip() == STOP:
            signal.raise_signal(signal.SIGTERM)
        else:
            requests.put(line)
    # The exit is immediate, since the parent's lock has gone with it, and a new command may want
    # these checkpoints.
    os._exit(0)


def main() -> None:
    """Do the jobs that come on standard input, and write their replies to standard output."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What an environment prints must not pass for a reply.
    # On Windows, NumPy and SciPy hang as they load if a thread is waiting to read standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_listen, args=(parent, requests), daemon=True).start()
    gc.disable()  # Importing torch makes a great many objects, and little garbage.
    import qsweep.pipeline.resume.checkpointed_run  # noqa: F401
    from qsweep.interrupts import hang_up_when_output_closes
    from qsweep.pipeline.runs.worker_replies import replies_to
    from qsweep.pipeline.user_code.session import Session

    gc.freeze()
    gc.enable()
    gc.set_threshold(50_000)  # Compiling also makes many objects, and little garbage.
    hang_up_when_output_closes()
    # The parent takes an end for want of memory as a death, and hands the job out again.
    with suppress(KeyboardInterrupt, BrokenPipeError, MemoryError), Session.open() as session:
        while True:
            for reply in replies_to(requests.get(), session):
                sys.stdout.flush()
                replies.write(reply.encode() + b"\n")
                replies.flush()


if __name__ == "__main__":
    main()
