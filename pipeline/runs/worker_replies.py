"""What a worker in another process does with a request: JSON in, and lines of JSON out."""

import logging
import pickle
from collections.abc import Iterator
from logging.handlers import BufferingHandler

from qsweep.errors import CannotWrite, UserError, as_failure
from qsweep.pipeline.cache.identity import differences, fingerprint, listed
from qsweep.pipeline.resume.run_job import run_job
from qsweep.pipeline.runs.executors import WorkerDiffers
from qsweep.pipeline.runs.worker_protocol import Failure, JobRequest, LogLine
from qsweep.pipeline.task.task import make_task, probe_cache
from qsweep.pipeline.training.job import Job, Message
from qsweep.pipeline.user_code.program import RemoteProgram
from qsweep.pipeline.user_code.session import Session

logger = logging.getLogger("qsweep")


def replies_in_new_session(request: str) -> Iterator[str]:
    """Yield `replies_to` in a new session, for a worker that gets one call a job, as on Ray."""
    with Session.open() as session:
        yield from replies_to(request, session)


def replies_to(request: str, session: Session) -> Iterator[str]:
    """Yield a `Reply` for each of the job's messages, and for each line that it logs.

    Args:
        request: A `JobRequest` as JSON.
    """
    logged = BufferingHandler(capacity=1000)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(logged)
    try:
        for message in _messages(JobRequest.model_validate_json(request), session):
            for entry in logged.buffer:
                yield LogLine(level=entry.levelno, text=entry.getMessage()).model_dump_json()
            logged.flush()
            yield message.model_dump_json()
    finally:
        logger.removeHandler(logged)


def _messages(request: JobRequest, session: Session) -> Iterator[Message | Failure]:
    try:
        session.adopt(RemoteProgram(pickle.loads(request.parcel)))
        probe_cache(session).update(request.probe_cache)
        yield from run_job(_checked_job(request, session))
    except MemoryError:
        raise  # The worker ends, and the job is handed out again.
    except WorkerDiffers as error:
        yield Failure(text=str(error), cause="worker")
    except CannotWrite as error:
        yield Failure(text=str(error), cause="disk")
    except Exception as error:
        is_user_error = isinstance(error, UserError)
        yield Failure(text=str(as_failure(error)), cause="user" if is_user_error else "qsweep")


def _checked_job(request: JobRequest, session: Session) -> Job:
    """The job, unless this worker has other code or data than the process that asks."""
    try:
        job = request.job(make_task(request.config, session))
        own_fingerprint = fingerprint(job.task, [job.seed])
    except UserError as error:
        raise WorkerDiffers(f"In a worker process: {error}") from error
    if different := differences(own_fingerprint, job.fingerprint):
        raise WorkerDiffers(
            f"A worker differs from this process in: {listed(different)}. If that was edited just "
            "now, run the command again. A worker needs the same packages and data, and does not "
            "see what a script has changed in a library. Use one local worker for that."
        )
    return job
