"""Getting the results of many runs: from the store where it has them, and else from an executor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from qsweep.errors import QsweepError, UserError, as_failure
from qsweep.pipeline.config.schema import BUILT_IN_PLAYERS, LEARNED, Config
from qsweep.pipeline.runs.executors import Executor
from qsweep.pipeline.runs.job import CurveRow, Job, Message, RunResult
from qsweep.pipeline.runs.ram import check_run_fits, machine_ram, share_of_ram
from qsweep.pipeline.runs.reuse import Reuse
from qsweep.pipeline.runs.training_job import scored
from qsweep.pipeline.training.budget import check_budget
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.devices import training_device
from qsweep.pipeline.training.logged_episodes import check_logs
from qsweep.pipeline.training.players import fixed_player
from qsweep.pipeline.training.task import Task, make_task
from qsweep.pipeline.user_code.code import names_in
from qsweep.pipeline.user_code.isolation import Call
from qsweep.pipeline.user_code.session import session

Observer = Callable[[int, Message], None]
"""Is given each message with the index of its job."""


def check_before_training(task: Task, beside_other_runs: bool = False) -> None:
    """Refuse at once what would fail later: too little memory, no GPU, a bad log or policy."""
    check_budget(task.config)
    check_logs(task)
    check_run_fits(task, beside_other_runs)
    training_device(task)
    if task.config.agent.named_code or _loads_policies(task):
        names = names_in(task.config)
        key = names, repr(task.config.agent.named_code)
        with session() as command:
            # A sweep checks each of its points, and most of them differ only in numbers.
            if _loads_policies(task) or key not in command.cache:
                Call(names, _check_code_and_policies, (task,), is_watched=False).result()
                command.cache[key] = True


def _loads_policies(task: Task) -> bool:
    return bool(task.config.train.warm_start or set(task.players.values()) - set(BUILT_IN_PLAYERS))


def _check_code_and_policies(task: Task) -> None:
    for named in task.config.agent.named_code:
        from qsweep.pipeline.training.user_functions import resolve

        resolve(*named)
    for team, player in task.players.items():
        if player != LEARNED:
            fixed_player(task, team, player)
        elif task.config.train.warm_start:
            from qsweep.pipeline.training.builders import warm_start_weights

            for seed in task.config.train.seeds:
                warm_start_weights(task, team, seed)


def _stays_here(config: Config) -> bool:
    """Whether the run's code cannot be sent to any other process."""
    with session() as command:
        return command.code(config).obstacle is not None


def _add_unsent_files(job: Job, result: RunResult) -> None:
    """A possible input that a cluster never had would otherwise look new to the next command."""
    with session() as command:
        result.reads = command.present(job.config, result.reads) | result.reads
        result.scoring_reads = (
            command.present(job.config, result.scoring_reads) | result.scoring_reads
        )


@dataclass(eq=False)
class PendingJob:
    """A run that a `Runner` has been asked for."""

    job: Job
    observe: Callable[[Message], None]
    may_fail: bool
    outcome: RunResult | QsweepError | None = None

    def end(self, outcome: RunResult | Exception) -> None:
        if isinstance(outcome, Exception) and not self.may_fail:
            raise outcome
        self.outcome = as_failure(outcome) if isinstance(outcome, Exception) else outcome


class Runner:
    """Starts runs in the order in which they were asked for. It trains none that the store has."""

    def __init__(self, executor: Executor, reuse: Reuse) -> None:
        self._executor, self.reuse = executor, reuse
        self.trained = 0
        """How many runs have come back from the executor."""
        self._waiting: list[PendingJob] = []
        self._for_idle_workers: list[PendingJob] = []
        self._running: dict[int, tuple[PendingJob, float]] = {}
        """By the executor's number for it, each request with its share of the machine."""
        self._numbers, self._memory = count(), machine_ram().available

    def map(self, jobs: Sequence[Job], observe: Observer = lambda *_: None) -> list[RunResult]:
        requests = [self.submit(job, partial(observe, index)) for index, job in enumerate(jobs)]
        return list(map(self.wait, requests))

    def submit(
        self,
        job: Job,
        observe: Callable[[Message], None] = lambda message: None,
        *,
        may_fail: bool = False,
        when_idle: bool = False,
    ) -> PendingJob:
        """Unless the run `may_fail`, its error is raised whichever run is being waited for."""
        self.reuse.meet(job)
        request = PendingJob(job, observe, may_fail)
        (self._for_idle_workers if when_idle else self._waiting).append(request)
        return request

    def wait(self, request: PendingJob) -> RunResult:
        if isinstance(outcome := self.outcome(request), QsweepError):
            raise outcome
        return outcome

    def outcome(self, request: PendingJob) -> RunResult | QsweepError:
        """Wait for the run to end. Workers get new runs only during this call."""
        if request in self._for_idle_workers:
            self._for_idle_workers.remove(request)
            self._waiting.append(request)
        self._hand_out(self._waiting)
        while request.outcome is None:
            if not self._waiting:
                self._hand_out(self._for_idle_workers)
            self._receive()
        return request.outcome

    def withdraw(self, requests: Sequence[PendingJob]) -> bool:
        """Take these back and return True, if none of them has started."""
        if not all(request in self._waiting for request in requests):
            return False
        self._waiting = [request for request in self._waiting if request not in requests]
        return True

    def drop_all(self) -> None:
        """Forget the runs that have not started, and let the others fail without a word."""
        self._waiting, self._for_idle_workers = [], []
        for request, _ in self._running.values():
            request.may_fail = True

    def stored(self, job: Job) -> RunResult | None:
        """Callbacks must see the run, so with any there is none."""
        return None if self._executor.callbacks else self.reuse.result(job)

    def _hand_out(self, queue: list[PendingJob]) -> None:
        for request in list(queue):
            job, running = request.job, self._running.values()
            if len(running) >= self._executor.workers:
                return
            if any(other.job.key == job.key for other, _ in running):
                continue  # Its twin will leave the result in the store.
            if stored := self.stored(job):
                self._reuse(request, stored)
            else:
                task = make_task(job.config)
                share = self._share_of_machine(task)
                if running and share + sum(taken for _, taken in running) > 1:
                    return
                index, needs_gpu = next(self._numbers), training_device(task) == "cuda"
                ready = self._with_checkpoints(job)
                self._executor.submit(index, ready, needs_gpu, _stays_here(job.config))
                self._running[index] = request, share
            queue.remove(request)

    def _share_of_machine(self, task: Task) -> float:
        takes_gpu = not self._executor.shares_gpu and training_device(task) == "cuda"
        if task.spec.one_instance or takes_gpu or _stays_here(task.config):
            return math.inf
        return share_of_ram(task, self._memory) if self._executor.is_this_machine else 0

    def _receive(self) -> None:
        index, message = self._executor.receive()
        request, _ = self._running[index]
        if isinstance(message, RunResult):
            if not self._executor.has_all_files:
                _add_unsent_files(request.job, message)
            self.reuse.save(request.job, message)
            self.reuse.use(request.job, message)
        if not isinstance(message, Exception):
            request.observe(message)
        if isinstance(message, RunResult | Exception):
            del self._running[index]
            self.trained += 1
            self._executor.release(index)
            request.end(message)
            self._hand_out(self._waiting)

    def _reuse(self, request: PendingJob, result: RunResult) -> None:
        job = request.job
        if job.scored and result.scores is None:
            try:
                result = scored(job, result)
            except Exception as error:
                request.end(error)
                return
            self.reuse.save(job, result)
        self.reuse.use(job, result)
        for row in result.curve:
            request.observe(CurveRow(row=row))
        request.observe(result)
        request.end(result)

    def _is_at_its_end(self, job: Job) -> bool:
        folder = self.reuse.checkpoints(job)
        return bool(folder and Checkpoints(folder).outline().get("has_ended"))

    def _with_checkpoints(self, job: Job) -> Job:
        if self._executor.is_this_machine:
            # Callbacks would see nothing of a run that went on from the state kept at its end.
            from_start = bool(self._executor.callbacks) and self._is_at_its_end(job)
            return job.model_copy(
                update={"checkpoints": self.reuse.open_checkpoints(job, from_start)}
            )
        if job.continues or job.config.train.keep_state:
            raise UserError(
                "train.keep_state and train.continue_from need workers on this machine, since a "
                "cluster shares no disk with it."
            )
        return job
