"""The episodes of `train.logs`, which a command reads once, and what they earned."""

import logging
from pathlib import Path
from statistics import fmean

import numpy as np

from qsweep.errors import UserError
from qsweep.files import digest
from qsweep.models.batches import Log
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import naming
from qsweep.pipeline.datasets.chunks import LogSchema, check_loggable
from qsweep.pipeline.datasets.read import LoadedLog, log_files, read_log
from qsweep.pipeline.task.task import Task

logger = logging.getLogger("qsweep")


def files_of_logs(config: Config) -> list[Path]:
    """The files that make up all of `train.logs`. None of them is read."""
    with naming("train.logs"):
        return [file for name in config.train.logs for file in log_files(name)]


def log_inputs(task: Task) -> dict[str, str]:
    """The digests of `train.logs`. A Minari dataset counts by its id, wherever it is kept."""
    inputs = {}
    with naming("train.logs"):
        for log in task.config.train.logs:
            files = [task.session.current(f"file {file.as_posix()}") for file in log_files(log)]
            inputs[f"file {Path(log).as_posix()}"] = files[0] if len(files) == 1 else digest(files)
    return inputs


def logged_episodes(task: Task) -> Log | None:
    """The episodes of all of `train.logs` in turn, or None if there is no log."""
    return _read(task).log if task.config.train.logs else None


def log_summary(task: Task) -> dict[str, float] | None:
    """The logs' `steps`, how many whole `episodes` they have, and those episodes' means.

    Logs of loose steps have no whole episode, and so no summary.
    """
    loaded = _read(task) if task.config.train.logs else None
    if not (loaded and len(loaded.returns)):
        return None
    return {
        "steps": int(loaded.log.has_action.sum()),
        "episodes": len(loaded.returns),
        "return": fmean(loaded.returns.tolist()),
        "length": fmean(loaded.lengths.tolist()),
    }


def check_logs(task: Task) -> None:
    """Read the logs, and say once in a command how much of them is learned from."""
    if not task.config.train.logs:
        return
    note = _read(task).note
    shown_notes = task.session.cache.setdefault(check_logs, set())
    if note not in shown_notes:
        logger.info("%s", note)
    shown_notes.add(note)


def _read(task: Task) -> LoadedLog:
    """All of `train.logs` as one log, from the session's cache if it was last read alike."""
    train = task.config.train
    team = task.spec.teams[task.learned[0]]
    if len(task.spec.teams) > 1 or team.agents_leave or team.agents > 1:
        raise UserError(
            f"train.logs holds one agent's steps, and {task.env.id} has several agents."
        )
    check_loggable(team)
    masked = task.architectures[task.learned[0]].task.masked
    schema = LogSchema(
        team=team,
        masked=masked,
        step_limit=task.spec.step_limit,
        headings=train.log_columns,
        action_words=train.log_actions,
    )
    digests = [
        task.session.current(f"file {file.as_posix()}") for file in files_of_logs(task.config)
    ]
    key = train.logs, digests, schema, team.encoder.description
    # Only the latest is kept, since a sweep may read one log in many ways.
    if task.session.cache.get(__name__, [None])[0] != key:
        task.session.cache.pop(__name__, None)
        with naming("train.logs"):
            logs = [read_log(name, schema) for name in train.logs]
        task.session.cache[__name__] = key, _joined(logs)
    return task.session.cache[__name__][1]


def _joined(loaded: list[LoadedLog]) -> LoadedLog:
    if len(loaded) == 1:
        return loaded[0]
    logs, returns, lengths, notes = zip(*loaded, strict=True)
    columns = zip(*logs, strict=True)
    log = Log._make(None if parts[0] is None else np.concatenate(parts) for parts in columns)
    return LoadedLog(
        log=log,
        returns=np.concatenate(returns),
        lengths=np.concatenate(lengths),
        note="\n".join(notes),
    )
