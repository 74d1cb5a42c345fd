"""Executors, which do jobs in this process, in local workers or on Ray.

This module imports little, so that workers can load torch while this process still does.
"""

import logging
import os
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import closing

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.runs.job import Failure, Job, LogLine, Message, Reply, RunResult
from qsweep.pipeline.training.events import Callback

MOST_ATTEMPTS = 3

logger = logging.getLogger("qsweep")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Executor:
    """This one does the jobs one after another, in this process."""

    workers = 1
    is_this_machine = True
    callbacks: Sequence[Callback] = ()

    def map(
        self, jobs: Sequence[Job], at_once: int, needs_gpu: bool
    ) -> Generator[tuple[int, Message], None, None]:
        """Yield each job's index with its messages. Those of different jobs may be interleaved."""
        from qsweep.pipeline.runs.perform import perform

        for index, job in enumerate(jobs):
            with closing(perform(job, self.callbacks)) as messages:
                yield from ((index, message) for message in messages)


class WorkerPool(Executor, ABC):
    """Hands jobs to other processes, and hands a job out again if its worker dies."""

    @abstractmethod
    def _submit(self, index: int, request: str, needs_gpu: bool) -> None: ...

    @abstractmethod
    def _receive(self) -> tuple[int, str | ChildProcessError]:
        """Wait for the next reply to any job, or for the death of its worker."""

    @abstractmethod
    def _release(self, index: int) -> None:
        """The job has had its last reply."""

    def map(
        self, jobs: Sequence[Job], at_once: int, needs_gpu: bool
    ) -> Generator[tuple[int, Message], None, None]:
        waiting, running = deque(range(len(jobs))), 0
        attempts: Counter[int] = Counter()

        def hand_out() -> None:
            nonlocal running
            while waiting and running < at_once:
                index, running = waiting.popleft(), running + 1
                attempts[index] += 1
                self._submit(index, jobs[index].model_dump_json(), needs_gpu)

        hand_out()
        while running:
            index, text = self._receive()
            if isinstance(text, ChildProcessError):
                if attempts[index] == MOST_ATTEMPTS:
                    raise QsweepError(
                        f"A worker died {MOST_ATTEMPTS} times on the same run ({text}). "
                        "If memory ran out, try fewer workers."
                    )
                logger.warning("A worker died (%s). Its run is taken up again.", text)
                waiting.appendleft(index)
                running -= 1
                hand_out()
                continue
            reply = Reply.validate_json(text)
            if isinstance(reply, Failure):
                raise (UserError if reply.is_user_error else QsweepError)(reply.text)
            if isinstance(reply, LogLine):
                logger.log(reply.level, "%s", reply.text)
                continue
            if isinstance(reply, RunResult):
                self._release(index)
                running -= 1
                hand_out()
            yield index, reply
