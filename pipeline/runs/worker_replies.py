"""What a worker in another process does with a request: JSON in, and lines of JSON out."""

import logging
from collections.abc import Iterator
from logging.handlers import BufferingHandler

from qsweep.errors import UserError, as_failure
from qsweep.pipeline.runs.executors import WorkerDiffers
from qsweep.pipeline.runs.identity import differences, fingerprint, listed
from qsweep.pipeline.runs.job import Failure, Job, LogLine, Message
from qsweep.pipeline.runs.training_job import run_job
from qsweep.pipeline.training.task import make_task, rehearsals
from qsweep.pipeline.user_code.session import session, values_as_imported

logger = logging.getLogger("qsweep")


def replies_to(request: str) -> Iterator[str]:
    """Yield a `Reply` for each of the job's messages, and for each line that it logs."""
    logged = BufferingHandler(capacity=1000)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(logged)
    try:
        for message in _messages(Job.model_validate_json(request)):
            for record in logged.buffer:
                yield LogLine(level=record.levelno, text=record.getMessage()).model_dump_json()
            logged.flush()
            yield message.model_dump_json()
    finally:
        logger.removeHandler(logged)


def _messages(job: Job) -> Iterator[Message | Failure]:
    try:
        with session():
            rehearsals().update(job.rehearsals)
            _check_same_code(job)
            yield from run_job(job)
    except MemoryError:
        raise  # The worker ends, and the job is handed out again.
    except WorkerDiffers as error:
        yield Failure(text=str(error), cause="worker")
    except Exception as error:
        is_users = isinstance(error, UserError)
        yield Failure(text=str(as_failure(error)), cause="user" if is_users else "qsweep")


def _check_same_code(job: Job) -> None:
    try:
        make_task(job.config)
        found = fingerprint(job.config, [job.seed])
    except UserError as error:
        raise WorkerDiffers(
            f"In a worker process: {error}\nWorkers can only import: put the environment in a "
            "module and name it as module:Id, or use one local worker."
        ) from error
    if unseen := job.fingerprint.keys() - found.keys():
        # The caller had imported the code itself, and so knows it by its values.
        values = {f"value {name}": x for name, x in values_as_imported(job.config).items()}
        found |= {name: values[name] for name in unseen & values.keys()}
    if different := differences(found, job.fingerprint):
        raise WorkerDiffers(
            f"A worker differs from this process in: {listed(different)}. If that was edited just "
            "now, run the command again. A worker imports your code from its files, without what a "
            "script has changed in it, and needs the same packages and data. One local worker "
            "trains in this process."
        )
