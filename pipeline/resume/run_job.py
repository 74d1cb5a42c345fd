"""Doing one job: training the run or the rest of it, checking its witness, and scoring it.

Each of the three gets a new process if the task has code of a user's.
"""

import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from qsweep.errors import Interrupted, QsweepError
from qsweep.interrupts import held_signals
from qsweep.pipeline.datasets.logged_episodes import log_inputs, logged_episodes
from qsweep.pipeline.evaluation.scoring import final_metrics, means
from qsweep.pipeline.outputs.run_record import Episode, RunRecord
from qsweep.pipeline.resume.attempt import (
    AgentNotRestored,
    Attempt,
    EnvsNotRestored,
    RestoreMethod,
    agent_code,
    what_is_saved,
)
from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.task.devices import why_not_portable
from qsweep.pipeline.task.env_warnings import follows_its_seeds
from qsweep.pipeline.task.evaluation_plan import plan_evaluations
from qsweep.pipeline.task.isolated import resolve_for_play
from qsweep.pipeline.task.probing import names_of
from qsweep.pipeline.training.events import Callback
from qsweep.pipeline.training.job import MAX_ATTEMPTS, Job, Message
from qsweep.pipeline.training.witness import repeating
from qsweep.pipeline.user_code.inputs import CHANGING, POSSIBLE
from qsweep.pipeline.user_code.isolation import IN_CALLING_PROCESS, Call, ProcessDied
from qsweep.pipeline.user_code.reads import Reads

TRAINING_CODE = "qsweep.pipeline.resume.checkpointed_run"
"""The module that trains. It imports torch, which no other process should wait for."""

logger = logging.getLogger("qsweep")


def run_job(
    job: Job, callbacks: Sequence[Callback] = (), signals: list[int] | None = None
) -> Generator[Message, None, None]:
    """Yield the run's progress and rows, and last its record.

    Args:
        signals: A list into which another thread may put a signal, to stop the run.
    """
    with held_signals(signals) as signals:
        attempts = _Attempts(_first_attempt(job, callbacks, signals))
        record: RunRecord | None = None
        while record is None:
            call = _training_call(attempts.next())
            try:
                record = yield from call.stream()
            except (ProcessDied, EnvsNotRestored, AgentNotRestored) as failure:
                attempts.note(failure)
        assert call.reads
        record.reads = call.reads.result()
        _check_afterwards(job, record)
        yield scored(job, record) if job.scored else record
    if signals:
        raise Interrupted(signals[0], what_is_saved(job, record.step))


def _check_afterwards(job: Job, record: RunRecord) -> None:
    """Note in the record whether its logs were edited, and which episodes of its witness repeat."""
    for name, digest in log_inputs(job.task).items():
        if job.fingerprint.get(name, digest) != digest:
            record.reads[name] = CHANGING  # It was edited after the job got its key.
    if record.witness:
        # An episode that depends on earlier ones, or on more than its seed, shows nothing.
        repeated = repeating(job.task.training_env, record.witness)
        record.steps_replayed = sum(episode.steps for episode in record.witness)
        record.has_drifted = repeated != record.witness
        record.witness = repeated


def scored(job: Job, record: RunRecord) -> RunRecord:
    """The record with the scores of its final evaluation, unless its run is only paused."""
    if record.status == "paused":
        return record
    task, reads = job.task.under(job.condition).watched()
    scores = means(final_metrics(task, record.policy, job.seed))
    return record.model_copy(update={"scores": scores, "scoring_reads": reads.result()})


def _first_attempt(job: Job, callbacks: Sequence[Callback], signals: list[int]) -> Attempt:
    task = job.task
    if job.config.train.evaluates:
        resolve_for_play(task)
        plan_evaluations(task)  # Any random episode for that must leave no trace in the run.
    is_users_env = task.session.code_named(names_of(task.training_env)).is_any
    return Attempt(
        job,
        log=logged_episodes(task),
        not_portable=why_not_portable(task),
        has_user_code=task.session.code(job.config).is_any,
        keeps_history=is_users_env and bool(job.checkpoints or job.continues),
        signals=signals,
        callbacks=callbacks,
    )


class _Attempts:
    """The attempts to make at one run: from its checkpoint in each way, and then from its start."""

    def __init__(self, first: Attempt) -> None:
        self._first = first
        self._job = first.job
        self._deaths = 0
        self._remaining = self._in_order()

    def next(self) -> Attempt:
        """The next attempt to make."""
        return next(self._remaining)

    def note(self, failure: QsweepError) -> None:
        """Take in why the last attempt has failed, or raise that if it is one death too many."""
        if isinstance(failure, EnvsNotRestored):
            return  # The next attempt restores them in another way.
        if isinstance(failure, ProcessDied):
            self._deaths += 1
            if self._deaths == MAX_ATTEMPTS:
                raise failure
            logger.warning("%s Seed %d is taken up again.", failure, self._job.seed)
        else:
            self._start_again(failure)
        self._remaining = self._in_order()

    def _start_again(self, reason: QsweepError) -> None:
        logger.warning("Seed %d starts again, because %s.", self._job.seed, reason)
        assert self._job.checkpoints
        Checkpoints(self._job.checkpoints).clear()

    def _in_order(self) -> Iterator[Attempt]:
        job = self._job
        saved = Checkpoints(job.checkpoints).outline() if job.checkpoints else None
        if saved:
            try:
                yield from _resumes(self._first, saved)
            except (EnvsNotRestored, AgentNotRestored) as reason:
                self._start_again(reason)
        continued = Checkpoints(job.continues).outline() if job.continues else None
        if continued:
            # These may all fail, since the user may have changed the environment on purpose.
            for way in _exact_ways(self._first, continued):
                yield replace(self._first, way=way)
        yield self._first


def _resumes(attempt: Attempt, saved: Mapping[str, Any]) -> Iterator[Attempt]:
    """Yield each way to go on from the run's own checkpoint, and then raise why none is left."""
    job = attempt.job
    # The possible inputs are listed anew, and nothing was seen of a run in the calling process.
    reads = {
        name: digest
        for name, digest in saved["reads"].items()
        if name != IN_CALLING_PROCESS and not name.startswith(POSSIBLE)
    }
    names = agent_code(job.config)
    if IN_CALLING_PROCESS in saved["reads"] and names and not _stays_here(attempt):
        raise AgentNotRestored(f"nothing has watched what {names[0]} read in the calling process")
    ways = list(_exact_ways(attempt, saved))
    for way in ways:
        yield replace(attempt, way=way, earlier_reads=reads)
    # A library's environment needs no more, and one that ignores its seeds can have no more.
    if not ways or not (_stays_here(attempt) or follows_its_seeds(job.task.training_env)):
        yield replace(attempt, way=RestoreMethod.EPISODES, earlier_reads=reads)
    raise EnvsNotRestored(f"{job.config.env.id} answers its earlier actions otherwise than it did")


def _stays_here(attempt: Attempt) -> bool:
    """Whether the attempt trains in the calling process, and not in a new one."""
    task = attempt.job.task
    return bool(attempt.callbacks or task.session.code(task.config).obstacle)


def _exact_ways(attempt: Attempt, saved: Mapping[str, Any]) -> Iterator[RestoreMethod]:
    """The ways that show whether they have restored a user's environments, quickest first."""
    user_code = saved.get("user_code") or {}
    if not (attempt.keeps_history and user_code.get("history")):
        return
    # A failure in the calling process would leave its traces for the next way.
    if user_code["envs"] and not _stays_here(attempt):
        witness = [Episode(**episode) for episode in saved["witness"]]
        if repeating(attempt.job.task.training_env, witness) == witness:
            yield RestoreMethod.CHECKED_EPISODES
    yield RestoreMethod.HISTORY


def _training_call(attempt: Attempt) -> Call:
    """The call that trains, in a new process if the run has code of a user's that can be sent."""
    job = attempt.job
    session = job.task.session
    reads = session.new_reads(job.config)
    reads.add(attempt.earlier_reads)
    return Call(
        session,
        session.code(job.config).names,
        _import_and_train,
        (attempt, reads),
        seed=job.seed,
        reads=reads,
        signals=attempt.signals,
        stays_here=bool(attempt.callbacks),
        needs=(TRAINING_CODE,),
    )


def _import_and_train(attempt: Attempt, reads: Reads) -> Generator[Message, None, RunRecord]:
    from qsweep.pipeline.resume.checkpointed_run import train

    return train(attempt, reads)
