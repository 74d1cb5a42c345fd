"""The episodes of `train.logs`, which a command reads once, and what they earned."""

from pathlib import Path
from statistics import fmean

import numpy as np

from qsweep.errors import UserError
from qsweep.models.batches import Log
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import naming
from qsweep.pipeline.logs.read import log_files, read_log
from qsweep.pipeline.training.task import Task
from qsweep.pipeline.user_code.session import session


def files_of_logs(config: Config) -> list[Path]:
    with naming("train.logs"):
        return [file for name in config.train.logs for file in log_files(name)]


def logged_episodes(task: Task) -> Log | None:
    """Those of all the logs in turn, if there is any."""
    return _read(task)[0] if task.config.train.logs else None


def log_summary(task: Task) -> dict[str, float] | None:
    """The logs' `steps`, how many whole `episodes` they have, and those ones' means."""
    return _read(task)[1] if task.config.train.logs else None


def _read(task: Task) -> tuple[Log, dict[str, float]]:
    names, team = task.config.train.logs, task.spec.teams[task.learned[0]]
    if len(task.spec.teams) > 1 or team.agents_leave or team.agents > 1:
        raise UserError(
            f"train.logs holds one agent's steps, and {task.env.id} has several agents."
        )
    masked = task.architectures[task.learned[0]].task.masked
    with session() as command:
        digests = [
            command.current(f"file {file.as_posix()}") for file in files_of_logs(task.config)
        ]
        key = names, digests, team.encoder.description, team.actions, masked
        # Only the latest is kept, since a sweep may read one log in many ways.
        if command.cache.get(__name__, [None])[0] != key:
            command.cache.pop(__name__, None)
            with naming("train.logs"):
                logs = [read_log(name, team, masked) for name in names]
            command.cache[__name__] = key, (_joined(logs), _summary(logs))
        return command.cache[__name__][1]


def _joined(logs: list[Log]) -> Log:
    if len(logs) == 1:
        return logs[0]
    columns = zip(*logs, strict=True)
    return Log._make(None if parts[0] is None else np.concatenate(parts) for parts in columns)


def _summary(logs: list[Log]) -> dict[str, float]:
    returns, lengths = np.concatenate(list(map(_whole_episodes, logs)), axis=1).tolist()
    steps = sum(int(log.has_action.sum()) for log in logs)
    return {
        "steps": steps,
        "episodes": len(returns),
        "return": fmean(returns),
        "length": fmean(lengths),
    }


def _whole_episodes(log: Log) -> np.ndarray:
    """Their returns and lengths. Logging may have stopped in the middle of a short last one."""
    starts = np.flatnonzero(np.r_[True, log.is_last[:-1]])
    lengths = np.add.reduceat(log.has_action, starts, dtype=np.int64)
    is_whole = lengths > 0
    is_whole[-1] &= log.terminated[starts[-1] :].any() or lengths[-1] == lengths.max()
    return np.array([np.add.reduceat(log.reward, starts), lengths])[:, is_whole]
