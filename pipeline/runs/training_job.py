"""Doing one job: training the run or the rest of it, checking its witness, and scoring it.

Each of the three gets a new process if the task has code of a user's.
"""

import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from qsweep.errors import Interrupted
from qsweep.pipeline.runs.attempt import (
    AgentNotRestored,
    Attempt,
    EnvsNotRestored,
    Way,
    agent_code,
    what_is_saved,
)
from qsweep.pipeline.runs.identity import log_inputs
from qsweep.pipeline.runs.interrupts import held_signals
from qsweep.pipeline.runs.job import MAX_ATTEMPTS, Job, Message, RunResult
from qsweep.pipeline.training.cautions import follows_its_seeds
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.devices import why_not_portable
from qsweep.pipeline.training.evaluation import final_metrics, means
from qsweep.pipeline.training.events import Callback, Episode
from qsweep.pipeline.training.isolated import resolve_for_play
from qsweep.pipeline.training.logged_episodes import logged_episodes
from qsweep.pipeline.training.probing import names_of
from qsweep.pipeline.training.task import make_task
from qsweep.pipeline.training.witness import repeating
from qsweep.pipeline.user_code.inputs import CHANGING, POSSIBLE
from qsweep.pipeline.user_code.isolation import IN_CALLING_PROCESS, Call, ProcessDied
from qsweep.pipeline.user_code.session import session, watching

TRAINING_CODE = "qsweep.pipeline.runs.checkpointed_run"
"""The module that trains. It imports torch, which no other process should wait for."""

logger = logging.getLogger("qsweep")


def run_job(
    job: Job, callbacks: Sequence[Callback] = (), signals: list[int] | None = None
) -> Generator[Message, None, None]:
    """Yield the run's progress and rows, and last its result.

    Args:
        signals: A list into which another thread may put a signal, to stop the run.
    """
    with session(), held_signals(signals) as signals:
        attempt = _first_attempt(job, callbacks, signals)
        result = yield from _despite_deaths(attempt)
        for name, found in log_inputs(job.config).items():
            if job.fingerprint.get(name, found) != found:
                result.reads[name] = CHANGING  # It was edited after the job got its key.
        if result.witness:
            # An episode that depends on earlier ones, or on more than its seed, shows nothing.
            repeated = repeating(attempt.task.training_env, result.witness)
            result.steps_replayed = sum(episode.steps for episode in result.witness)
            result.has_drifted = repeated != result.witness
            result.witness = repeated
        yield scored(job, result) if job.scored else result
    if signals:
        raise Interrupted(signals[0], what_is_saved(job, result.step))


def scored(job: Job, result: RunResult) -> RunResult:
    if result.status == "paused":
        return result
    task = make_task(job.config).under(job.condition)
    with watching(task.config) as reads:
        scores = means(final_metrics(task, result.policy, job.seed))
    return result.model_copy(update={"scores": scores, "scoring_reads": reads.result()})


def _first_attempt(job: Job, callbacks: Sequence[Callback], signals: list[int]) -> Attempt:
    task = make_task(job.config)
    if job.config.train.evaluates:
        resolve_for_play(task)
    with session() as command:
        has_user_code = command.code(job.config).is_any
        is_users_env = command.code_named(names_of(task.training_env)).is_any
    return Attempt(
        job,
        task,
        log=logged_episodes(task),
        not_portable=why_not_portable(task),
        has_user_code=has_user_code,
        keeps_history=is_users_env and bool(job.checkpoints or job.continues),
        signals=signals,
        callbacks=callbacks,
    )


def _despite_deaths(attempt: Attempt) -> Generator[Message, None, RunResult]:
    for _ in range(MAX_ATTEMPTS - 1):
        try:
            return (yield from _from_checkpoint(attempt))
        except ProcessDied as death:
            logger.warning("%s Seed %d is taken up again.", death, attempt.job.seed)
    return (yield from _from_checkpoint(attempt))


def _from_checkpoint(attempt: Attempt) -> Generator[Message, None, RunResult]:
    """Go on from the run's own checkpoint if that can be restored exactly, or else start again."""
    job = attempt.job
    checkpoints = Checkpoints(job.checkpoints) if job.checkpoints else None
    if checkpoints and (saved := checkpoints.outline()):
        try:
            return (yield from _resume(attempt, saved))
        except (EnvsNotRestored, AgentNotRestored) as failure:
            logger.warning("Seed %d starts again, because %s.", job.seed, failure)
            checkpoints.clear()
    continued = job.continues and Checkpoints(job.continues).outline()
    for way in _exact_ways(attempt, continued) if continued else ():
        try:
            return (yield from _train(replace(attempt, way=way)))
        except EnvsNotRestored:
            continue  # The user may have changed the environment on purpose.
    return (yield from _train(attempt))


def _resume(attempt: Attempt, saved: Mapping[str, Any]) -> Generator[Message, None, RunResult]:
    # The possible inputs are listed anew, and nothing was seen of a run in the calling process.
    reads = {
        name: found
        for name, found in saved["reads"].items()
        if name != IN_CALLING_PROCESS and not name.startswith(POSSIBLE)
    }
    names = agent_code(attempt.job.config)
    if IN_CALLING_PROCESS in saved["reads"] and names and not _stays_here(attempt):
        raise AgentNotRestored(f"nothing has watched what {names[0]} read in the calling process")
    ways = list(_exact_ways(attempt, saved))
    for way in ways:
        try:
            return (yield from _train(replace(attempt, way=way), reads))
        except EnvsNotRestored:
            continue
    if ways and (_stays_here(attempt) or follows_its_seeds(attempt.task.training_env)):
        name = attempt.job.config.env.id
        raise EnvsNotRestored(f"{name} answers its earlier actions otherwise than it did")
    # A library's environment needs no more, and one that ignores its seeds can have no more.
    return (yield from _train(replace(attempt, way=Way.EPISODES), reads))


def _stays_here(attempt: Attempt) -> bool:
    with session() as command:
        return bool(attempt.callbacks or command.code(attempt.job.config).obstacle)


def _exact_ways(attempt: Attempt, saved: Mapping[str, Any]) -> Iterator[Way]:
    """The ways that show whether they have restored a user's environments, quickest first."""
    user_code = saved.get("user_code") or {}
    if not (attempt.keeps_history and user_code.get("history")):
        return
    # A failure in the calling process would leave its traces for the next way.
    if user_code["envs"] and not _stays_here(attempt):
        witness = [Episode(**episode) for episode in saved["witness"]]
        if repeating(attempt.task.training_env, witness) == witness:
            yield Way.CHECKED_EPISODES
    yield Way.HISTORY


def _train(
    attempt: Attempt, earlier_reads: Mapping[str, str] = {}
) -> Generator[Message, None, RunResult]:
    job = attempt.job
    with session() as command:
        code = command.code(job.config)
        reads = command.new_reads(job.config)
    reads.add(earlier_reads)
    call = Call(
        code.names,
        _import_and_train,
        (attempt,),
        seed=job.seed,
        reads=reads,
        signals=attempt.signals,
        stays_here=bool(attempt.callbacks),
        needs=(TRAINING_CODE,),
    )
    result: RunResult = yield from call.stream()
    result.reads = reads.result()
    return result


def _import_and_train(attempt: Attempt) -> Generator[Message, None, RunResult]:
    from qsweep.pipeline.runs.checkpointed_run import train

    return train(attempt)
