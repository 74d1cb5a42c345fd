"""Executors, which do jobs in this process, in local workers or on Ray."""

import logging
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Sequence

from qsweep.errors import CannotWrite, QsweepError, UserError
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.resume.run_job import run_job
from qsweep.pipeline.runs.worker_protocol import Failure, JobRequest, LogLine, Reply
from qsweep.pipeline.training.events import Callback
from qsweep.pipeline.training.job import MAX_ATTEMPTS, Job, Message


class WorkerDiffers(UserError):
    """A worker cannot import the code or find the data that this process has."""


ERRORS = {"qsweep": QsweepError, "user": UserError, "worker": WorkerDiffers, "disk": CannotWrite}
"""The class of error to raise for each `Failure.cause`."""

logger = logging.getLogger("qsweep")


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Executor:
    """An executor that does one job at a time, in this process, and the base of all the others.

    The caller gives each job a number, its `index`.
    """

    workers = 1
    is_this_machine = True
    has_all_files = True
    """Whether its runs work in the project's own folder, and not among copies of some files."""
    shares_gpu = True
    """Whether several runs may be on CUDA at once."""
    callbacks: Sequence[Callback] = ()
    _current: tuple[int, Generator[Message, None, None]] | None = None

    def submit(self, index: int, job: Job, needs_gpu: bool, stays_here: bool) -> None:
        """Begin a job.

        Args:
            index: The number under which `receive` gives the job's messages.
            stays_here: Whether the job must be done in this process, with no other beside it.
        """
        self._current = index, run_job(job, self.callbacks)

    def receive(self) -> tuple[int, Message | Exception]:
        """Wait for the next message of any job. A record or an error is the job's last."""
        assert self._current
        index, messages = self._current
        try:
            return index, next(messages)
        except Exception as error:
            return index, error

    def release(self, index: int) -> None:
        """End a job whose last message has been dealt with, so that a held-back signal may act."""
        assert self._current
        _, messages = self._current
        self._current = None
        next(messages, None)

    def close(self) -> None:
        """Stop any job that is still running."""
        if self._current:
            self._current[1].close()


class WorkerPool(Executor, ABC):
    """An executor that hands jobs to other processes, and again if a job's worker dies."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._requests: dict[int, tuple[str, bool]] = {}
        """Each job's request as JSON and whether it needs a GPU, kept to be sent again."""
        self._deaths: Counter[int] = Counter()

    @abstractmethod
    def _send(self, index: int, request: str, needs_gpu: bool) -> None:
        """Hand a `JobRequest`, as JSON, to a worker."""

    @abstractmethod
    def _receive(self) -> tuple[int, str | ChildProcessError]:
        """Wait for the next reply to any job, or for the death of its worker."""

    @abstractmethod
    def _free_worker(self, index: int) -> None:
        """Make the worker of a job that has ended available for another."""

    def submit(self, index: int, job: Job, needs_gpu: bool, stays_here: bool) -> None:
        if stays_here:
            super().submit(index, job, needs_gpu, stays_here)
            return
        self._requests[index] = JobRequest.of(job).model_dump_json(), needs_gpu
        self._send(index, *self._requests[index])

    def receive(self) -> tuple[int, Message | Exception]:
        if self._current:
            return super().receive()
        while True:
            index, text = self._receive()
            if isinstance(text, ChildProcessError):
                self._deaths[index] += 1
                if self._deaths[index] == MAX_ATTEMPTS:
                    return index, QsweepError(
                        f"A worker died {MAX_ATTEMPTS} times on the same run ({text}). "
                        "If memory ran out, try fewer workers."
                    )
                logger.warning("A worker died (%s). Its run is taken up again.", text)
                self._send(index, *self._requests[index])
                continue
            reply = Reply.validate_json(text)
            if isinstance(reply, LogLine):
                logger.log(reply.level, "%s", reply.text)
                continue
            if isinstance(reply, RunRecord | Failure):
                self._free_worker(index)
            if isinstance(reply, Failure):
                return index, ERRORS[reply.cause](reply.text)
            return index, reply

    def release(self, index: int) -> None:
        if self._current:
            super().release(index)
        else:
            del self._requests[index]
