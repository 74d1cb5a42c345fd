"""Several runs of a user's code at once. Each has new processes, and a thread that serves them."""

import signal
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

from qsweep.pipeline.resume.run_job import TRAINING_CODE, run_job
from qsweep.pipeline.runs.executors import Executor
from qsweep.pipeline.training.job import Job, Message
from qsweep.pipeline.user_code import processes
from qsweep.pipeline.user_code.isolation import (
    SECONDS_BETWEEN_LOOKS,
    SECONDS_TO_SAVE,
)


class IsolatedRuns(Executor):
    """An executor that serves each run from a thread, while new processes train it.

    The threads only wait, so all the processes can come from this program's one fork server.
    """

    def __init__(self, workers: int, shares_gpu: bool) -> None:
        self.workers = workers
        self.shares_gpu = shares_gpu
        self._messages: SimpleQueue[tuple[int, Message | BaseException]] = SimpleQueue()
        self._threads: dict[int, threading.Thread] = {}
        self._signals: list[int] = []
        processes.preload([TRAINING_CODE])

    def submit(self, index: int, job: Job, needs_gpu: bool, stays_here: bool) -> None:
        if stays_here:
            super().submit(index, job, needs_gpu, stays_here)
            return
        thread = threading.Thread(target=self._serve, args=(index, job), daemon=True)
        self._threads[index] = thread
        thread.start()

    def _serve(self, index: int, job: Job) -> None:
        try:
            for message in run_job(job, signals=self._signals):
                self._messages.put((index, message))
        except BaseException as error:
            self._messages.put((index, error))

    def receive(self) -> tuple[int, Message | Exception]:
        if self._current:
            return super().receive()
        while True:
            # On Windows, a wait without an end would not hear Ctrl-C.
            with suppress(Empty):
                index, message = self._messages.get(timeout=SECONDS_BETWEEN_LOOKS)
                if isinstance(message, BaseException) and not isinstance(message, Exception):
                    raise message
                return index, message

    def release(self, index: int) -> None:
        if self._current:
            super().release(index)
        else:
            self._threads.pop(index).join()

    def close(self) -> None:
        """Stop the runs. One that is still training is given time to save a checkpoint."""
        super().close()
        self._signals.append(signal.SIGTERM)
        try:
            for thread in self._threads.values():
                thread.join(SECONDS_TO_SAVE)
        finally:
            self._signals.append(signal.SIGINT)
            for thread in self._threads.values():
                thread.join(SECONDS_TO_SAVE)
