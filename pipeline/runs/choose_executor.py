"""Choosing and starting the executor that `--workers` and `--executor` ask for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from qsweep.errors import Interrupted, UserError
from qsweep.pipeline.runs.executors import Executor, cores
from qsweep.pipeline.runs.isolated_runs import IsolatedRuns
from qsweep.pipeline.runs.local_workers import LocalWorkers
from qsweep.pipeline.runs.ray_workers import ray_workers
from qsweep.pipeline.training.events import Callback

SAVED = "Each run is saved as far as it came: run the same command to carry on."


@dataclass(frozen=True)
class Execution:
    """How the user wants a command's runs done. See `qsweep.train` for each field."""

    workers: int | None = None
    executor: str = "local"
    fresh: bool = False
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        workers = self.workers
        if self.executor not in ("local", "ray"):
            raise UserError(f"executor must be local or ray, not {self.executor!r}.")
        if workers is not None and (not isinstance(workers, int) or workers < 1):
            raise UserError(f"workers must be a whole number of at least 1, not {workers!r}.")
        if self.callbacks and (self.executor != "local" or (workers or 1) > 1):
            raise UserError("Callbacks run in this process, so they need one local worker.")


@dataclass(frozen=True)
class Workload:
    """What a command's runs need of the workers."""

    threads: int
    """The threads of one run."""
    max_workers: int
    """The number of local workers beyond which more would not shorten the command."""
    has_user_code: bool
    input_files: Callable[[], Sequence[Path]]
    """A function that lists the user's files that a cluster must be sent."""


@contextmanager
def open_executor(execution: Execution, workload: Workload) -> Iterator[Executor]:
    """Start the workers. By default, they fill the cores, and runs on CUDA take turns."""
    if execution.executor == "ray":
        with ray_workers(execution.workers, workload.threads, workload.input_files()) as cluster:
            yield cluster
        return
    count = min(execution.workers or cores() // workload.threads, workload.max_workers)
    if count < 2 or execution.callbacks:
        with closing(Executor()) as in_process:
            in_process.callbacks = execution.callbacks
            yield in_process
        return
    executor_class = IsolatedRuns if workload.has_user_code else LocalWorkers
    try:
        with closing(executor_class(count, shares_gpu=bool(execution.workers))) as workers:
            yield workers
    except Interrupted as interruption:
        if isinstance(interruption.__context__, KeyboardInterrupt):
            raise  # A second Ctrl-C has not let the workers save.
        raise Interrupted(interruption.args[0], SAVED) from None
