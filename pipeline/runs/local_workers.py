"""Worker processes on this machine, which last for the whole command."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

from qsweep.pipeline.runs.executors import WorkerPool
from qsweep.pipeline.runs.worker import STOP

SECONDS_TO_CHECKPOINT = 60

Process = subprocess.Popen[bytes]


class LocalWorkers(WorkerPool):
    """A pool of subprocesses, which get requests and send replies through pipes.

    It avoids multiprocessing, whose children run the caller's script and outlive a killed parent.
    """

    def __init__(self, workers: int, shares_gpu: bool) -> None:
        super().__init__(workers)
        self.shares_gpu = shares_gpu
        self._replies: SimpleQueue[tuple[Process, bytes | None]] = SimpleQueue()
        self._idle = [self._start() for _ in range(workers)]
        self._busy: dict[Process, int] = {}

    def _start(self) -> Process:
        path = os.pathsep.join(map(str, sys.path))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "qsweep.pipeline.runs.worker"],
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        threading.Thread(target=self._listen, args=(process,), daemon=True).start()
        return process

    def _listen(self, process: Process) -> None:
        """Queue each whole line that the worker writes, and then None once its output ends."""
        assert process.stdout
        with process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._replies.put((process, line))
        self._replies.put((process, None))

    def _send(self, index: int, request: str, needs_gpu: bool) -> None:
        process = self._idle.pop() if self._idle else self._start()
        self._busy[process] = index
        _write_line(process, request)

    def _receive(self) -> tuple[int, str | ChildProcessError]:
        while True:
            process, line = self._replies.get()
            if line is not None:
                return self._busy[process], line.decode()
            exit_code = _reap(process)
            if process in self._busy:
                return self._busy.pop(process), ChildProcessError(f"exit code {exit_code}")
            self._idle.remove(process)

    def _free_worker(self, index: int) -> None:
        process = next(process for process, job_index in self._busy.items() if job_index == index)
        del self._busy[process]
        self._idle.append(process)

    def close(self) -> None:
        """Stop the workers. A busy one is given time to save a checkpoint."""
        super().close()
        processes = [*self._idle, *self._busy]
        try:
            for process in self._busy:
                _write_line(process, STOP)
            for process in self._busy:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SECONDS_TO_CHECKPOINT)
        finally:
            for process in processes:
                _reap(process)


def _write_line(process: Process, line: str) -> None:
    assert process.stdin
    with suppress(OSError):  # Its listener reports the death.
        process.stdin.write(line.encode() + b"\n")
        process.stdin.flush()


def _reap(process: Process) -> int:
    """Kill the process if it is still alive, and return its exit code."""
    process.kill()
    assert process.stdin
    with suppress(OSError):
        process.stdin.close()
    return process.wait()
