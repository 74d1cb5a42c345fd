"""Getting the records of many runs: from the store where it has them, and else from an executor."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

from qsweep.errors import QsweepError, UserError, as_failure
from qsweep.pipeline.cache.run_cache import NoCache
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.resume.run_job import scored
from qsweep.pipeline.runs.executors import Executor
from qsweep.pipeline.runs.ram import machine_ram, share_of_ram
from qsweep.pipeline.task.devices import training_device
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.job import CurveRow, Job, Message


def _stays_here(task: Task) -> bool:
    """Whether the run's code cannot be sent to any other process."""
    return task.session.code(task.config).obstacle is not None


def _add_unsent_files(job: Job, record: RunRecord) -> None:
    """Add the possible inputs that a cluster never had, or they would look new next time."""
    session = job.task.session
    record.reads = session.present(job.config, record.reads) | record.reads
    record.scoring_reads = session.present(job.config, record.scoring_reads) | record.scoring_reads


class NotStarted(QsweepError):
    """A run's `may_start` has said no."""


@dataclass(eq=False)
class PendingJob:
    """A run that a `Runner` has been asked for."""

    job: Job
    observe: Callable[[Message], None]
    may_fail: bool
    may_start: Callable[[], bool]
    outcome: RunRecord | QsweepError | None = None
    started_at: float = math.inf

    @property
    def seconds(self) -> float:
        """The time since a worker was given the run, or 0 if none has been."""
        return max(time.monotonic() - self.started_at, 0)

    def end(self, outcome: RunRecord | Exception) -> None:
        """Keep the run's record or error. The error is raised at once, unless the run may fail."""
        if not isinstance(outcome, Exception):
            self.outcome = outcome
        elif self.may_fail:
            self.outcome = as_failure(outcome)
        else:
            raise outcome


class Runner:
    """A queue that starts runs in the order of their requests, and trains none that is stored."""

    def __init__(self, executor: Executor, cache: NoCache) -> None:
        self._executor = executor
        self._cache = cache
        self.trained = 0
        """How many runs have come back from the executor."""
        self._waiting: list[PendingJob] = []
        self._for_idle_workers: list[PendingJob] = []
        self._running: dict[int, tuple[PendingJob, float]] = {}
        """Each running request and its share of the machine, by the executor's number for it."""
        self._numbers = count()
        self._memory = machine_ram().available

    @property
    def workers(self) -> int:
        """How many runs can be trained at once."""
        return self._executor.workers

    def submit(
        self,
        job: Job,
        observe: Callable[[Message], None] = lambda message: None,
        *,
        may_fail: bool = False,
        when_idle: bool = False,
        may_start: Callable[[], bool] = lambda: True,
    ) -> PendingJob:
        """Queue a job, and return the request to `wait` for.

        Args:
            observe: A function that is given each of the job's messages.
            may_fail: Whether the run's error is kept until the run is waited for. Otherwise it is
                raised whichever run is being waited for.
            when_idle: Start the run only when no other is queued, or once it is waited for.
            may_start: Is asked just before the run would be trained. If it says no, the run ends
                with the error `NotStarted`.
        """
        self._cache.register(job)
        request = PendingJob(job, observe, may_fail, may_start)
        queue = self._for_idle_workers if when_idle else self._waiting
        queue.append(request)
        return request

    def wait(self, request: PendingJob) -> RunRecord:
        """Wait for a run's record, or raise its error. Workers get new runs only in this call."""
        if request in self._for_idle_workers:
            self._for_idle_workers.remove(request)
            self._waiting.append(request)
        self._hand_out(self._waiting)
        while request.outcome is None:
            if not self._waiting:
                self._hand_out(self._for_idle_workers)
            self._take_in(*self._executor.receive())
        if isinstance(request.outcome, QsweepError):
            raise request.outcome
        return request.outcome

    def record_of(self, job: Job) -> RunRecord:
        """The record of a run that has ended, without a wait for the runs that are queued."""
        record = self.stored(job)
        return record or self.wait(self.submit(job))

    def withdraw(self, request: PendingJob) -> None:
        """Take a run back, unless it has started."""
        if request in self._waiting:
            self._waiting.remove(request)

    def drop_all(self) -> None:
        """Forget the runs that have not started, and let the others fail without a word."""
        self._waiting = []
        self._for_idle_workers = []
        for request, _ in self._running.values():
            request.may_fail = True

    def stored(self, job: Job) -> RunRecord | None:
        """The job's stored record, if it may be reused. None may if callbacks must see the run."""
        return None if self._executor.callbacks else self._cache.result(job)

    def _hand_out(self, queue: list[PendingJob]) -> None:
        """Reuse or start the queue's runs in order, for as long as workers and memory allow."""
        for request in list(queue):
            job = request.job
            running = self._running.values()
            if len(running) >= self._executor.workers:
                return
            if any(other.job.key == job.key for other, _ in running):
                continue  # Its twin will leave the record in the store.
            if record := self.stored(job):
                self._reuse(request, record)
            else:
                share = self._share_of_machine(job.task)
                if running and share + sum(taken for _, taken in running) > 1:
                    return
                self._start(request, share)
            queue.remove(request)

    def _start(self, request: PendingJob, share: float) -> None:
        if not request.may_start():
            request.end(NotStarted(f"{request.job.name} was not started."))
            return
        task = request.job.task
        index = next(self._numbers)
        needs_gpu = training_device(task) == "cuda"
        request.started_at = time.monotonic()
        self._executor.submit(
            index, self._with_checkpoints(request.job), needs_gpu, _stays_here(task)
        )
        self._running[index] = request, share

    def _share_of_machine(self, task: Task) -> float:
        """The share of this machine's memory that a run takes, or infinity if it must run alone."""
        takes_gpu = not self._executor.shares_gpu and training_device(task) == "cuda"
        if task.spec.one_instance or takes_gpu or _stays_here(task):
            return math.inf
        return share_of_ram(task, self._memory) if self._executor.is_this_machine else 0

    def _take_in(self, index: int, message: Message | Exception) -> None:
        """Pass on a running job's message. After its last, store the record and start more runs."""
        request, _ = self._running[index]
        if isinstance(message, RunRecord):
            if not self._executor.has_all_files:
                _add_unsent_files(request.job, message)
            self._cache.save(request.job, message)
            self._cache.use(request.job, message)
        if not isinstance(message, Exception):
            request.observe(message)
        if isinstance(message, RunRecord | Exception):
            del self._running[index]
            self.trained += 1
            self._executor.release(index)
            request.end(message)
            self._hand_out(self._waiting)

    def _reuse(self, request: PendingJob, record: RunRecord) -> None:
        """End a request with a stored record, which is scored first if it lacks needed scores."""
        job = request.job
        if job.scored and record.scores is None:
            try:
                record = scored(job, record)
            except Exception as error:
                request.end(error)
                return
            self._cache.save(job, record)
        self._cache.use(job, record)
        for row in record.curve:
            request.observe(CurveRow(row=row))
        request.observe(record)
        request.end(record)

    def _is_at_its_end(self, job: Job) -> bool:
        folder = self._cache.checkpoints(job)
        return bool(folder and Checkpoints(folder).outline().get("has_ended"))

    def _with_checkpoints(self, job: Job) -> Job:
        """The job with a folder for its checkpoints, if the workers share this machine's disk."""
        if self._executor.is_this_machine:
            # Callbacks would see nothing of a run that went on from the state kept at its end.
            from_start = bool(self._executor.callbacks) and self._is_at_its_end(job)
            return replace(job, checkpoints=self._cache.open_checkpoints(job, from_start))
        if job.continues or job.config.train.keep_state:
            raise UserError(
                "train.keep_state and train.continue_from need workers on this machine, since a "
                "cluster shares no disk with it."
            )
        return job
