"""From `--workers` and `--executor` to an executor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from qsweep.errors import Interrupted, UserError
from qsweep.pipeline.runs.executors import Executor, cores
from qsweep.pipeline.runs.local_workers import LocalWorkers
from qsweep.pipeline.runs.ray_workers import ray_workers

SAVED = "Each run is saved as far as it came: run the same command to carry on."


def check_executor(kind: str, workers: int | None) -> None:
    if kind not in ("local", "ray"):
        raise UserError(f"executor must be local or ray, not {kind!r}.")
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise UserError(f"workers must be a whole number of at least 1, not {workers!r}.")


@contextmanager
def open_executor(
    kind: str,
    workers: int | None,
    threads: int,
    max_useful: int,
    inputs: Callable[[], Sequence[Path]],
    isolates: bool,
) -> Iterator[Executor]:
    """Without `workers`, there are as many as the cores allow, and runs on CUDA take turns.

    `inputs` lists the user's files that a cluster must be sent. `isolates` says whether any run may
    have code of a user's.
    """
    if kind == "ray":
        with ray_workers(workers, threads, inputs()) as pool:
            yield pool
    elif (count := min(workers or cores() // threads, max_useful)) > 1:
        try:
            with closing(_local(count, bool(workers), isolates)) as local:
                yield local
        except Interrupted as interruption:
            if isinstance(interruption.__context__, KeyboardInterrupt):
                raise  # A second Ctrl-C has not let the workers save.
            raise Interrupted(interruption.args[0], SAVED) from None
    else:
        with closing(Executor()) as here:
            yield here


def _local(count: int, shares_gpu: bool, isolates: bool) -> Executor:
    if not isolates:
        return LocalWorkers(count, shares_gpu=shares_gpu)
    from qsweep.pipeline.runs.isolated_runs import IsolatedRuns

    return IsolatedRuns(count, shares_gpu)
