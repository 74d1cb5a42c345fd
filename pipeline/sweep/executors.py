"""Worker processes on this machine, which last for the whole sweep."""

import logging
import os
import subprocess
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from typing import Protocol

from qsweep.errors import QsweepError

MOST_ATTEMPTS = 3
SECONDS_TO_CHECKPOINT = 60

logger = logging.getLogger("qsweep")
Process = subprocess.Popen[bytes]


class Executor(Protocol):
    workers: int
    is_this_machine: bool

    def run(
        self, requests: Sequence[str], at_once: int, needs_gpu: bool
    ) -> Iterator[tuple[int, str]]:
        """Yield each request's index and reply, in any order."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalExecutor:
    """Not multiprocessing, whose children run the caller's script and outlive a killed parent."""

    is_this_machine = True

    def __init__(self, workers: int, import_meanwhile: Sequence[str] = ()) -> None:
        """`import_meanwhile` names slow modules to load once this process has only to wait."""
        self.workers, self._unimported = workers, list(import_meanwhile)
        self._replies: SimpleQueue[tuple[Process, bytes | None]] = SimpleQueue()
        self._idle = [self._start() for _ in range(workers)]
        self._busy: dict[Process, int] = {}

    def _start(self) -> Process:
        path = os.pathsep.join(map(str, sys.path))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "qsweep.pipeline.sweep.worker"],
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        threading.Thread(target=self._listen, args=(process,), daemon=True).start()
        return process

    def _listen(self, process: Process) -> None:
        assert process.stdout
        with process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._replies.put((process, line))
        self._replies.put((process, None))

    def run(
        self, requests: Sequence[str], at_once: int, needs_gpu: bool
    ) -> Iterator[tuple[int, str]]:
        waiting = deque(range(len(requests)))
        attempts: Counter[int] = Counter()
        while waiting or self._busy:
            while waiting and len(self._busy) < at_once:
                process, index = self._idle.pop(), waiting.popleft()
                self._busy[process] = index
                attempts[index] += 1
                assert process.stdin
                with suppress(OSError):  # Its listener reports the death.
                    process.stdin.write(requests[index].encode() + b"\n")
                    process.stdin.flush()
            while self._unimported:
                import_module(self._unimported.pop())
            process, reply = self._replies.get()
            if reply is not None:
                self._idle.append(process)
                yield self._busy.pop(process), reply.decode()
                continue
            code = _reap(process)
            if process in self._busy:
                index = self._busy.pop(process)
                if attempts[index] == MOST_ATTEMPTS:
                    raise QsweepError(
                        f"A worker died {MOST_ATTEMPTS} times on the same work (exit code {code}). "
                        "If memory ran out, try fewer workers."
                    )
                logger.warning("A worker died (exit code %d). Its work is done again.", code)
                waiting.appendleft(index)
            else:
                self._idle.remove(process)
            self._idle.append(self._start())

    def close(self) -> None:
        """A busy worker is given time to save a checkpoint."""
        processes = [*self._idle, *self._busy]
        try:
            for process in processes:
                process.terminate()
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SECONDS_TO_CHECKPOINT)
        finally:
            for process in processes:
                _reap(process)


def _reap(process: Process) -> int:
    process.kill()
    assert process.stdin
    with suppress(OSError):
        process.stdin.close()
    return process.wait()
