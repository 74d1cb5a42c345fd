"""`qsweep.sweep`. It imports little, so that workers load torch while this process does."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.analysis.statistics import Estimate, Verdict
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.stages.outputs import Folder, claim
from qsweep.pipeline.sweep.executors import Executor, LocalExecutor, cores
from qsweep.pipeline.sweep.points import Points

NEEDED_AT_THE_END = ("optuna.importance", "sqlalchemy.orm", "alembic.command")
"""For the report and the study. They take seconds to import."""


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` found."""

    winner: int
    """The number of the best trial. Trial 0 is the starting params."""
    config: Config
    """The winner's params, ready for `train`."""
    score: Estimate
    """The winner's IQM on the test seeds, with its 95% interval."""
    start_score: Estimate
    """The same for the starting params."""
    verdict: Verdict
    """Its `word` is better, worse or cannot tell."""
    trials: list[dict[str, Any]]
    """Each trial's number, state, value and swept keys."""
    report: Path


def sweep(
    config: Config, out: Folder = "outputs", *, workers: int | None = None, executor: str = "local"
) -> SweepResult:
    """Search `sweep.space`, then judge the winner against `config` on `sweep.test_seeds`.

    Writes `out/sweep`. Called again, also with more `sweep.trials`, it trains only what is missing.

    Args:
        workers: Processes to train in; by default the cores. It never changes a result.
        executor: `local`, or `ray` for a local Ray instance or the cluster at `RAY_ADDRESS`.

    Raises:
        UserError: The space, the seeds or the metric cannot be used.
        QsweepError: No trial finished, or workers kept dying.
    """
    settings = config.sweep
    if executor not in ("local", "ray"):
        raise UserError(f"executor must be local or ray, not {executor!r}.")
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise UserError(f"workers must be a whole number of at least 1, not {workers!r}.")
    if shared := sorted(set(settings.seeds) & set(settings.test_seeds)):
        raise UserError(
            f"sweep.seeds and sweep.test_seeds share {shared}. The winner must be judged on seeds "
            "that it was not tuned on."
        )
    Points(config).check(settings.sampler)
    with claim(out, "sweep") as folder, ExitStack() as stack:
        pool: Executor | None = None
        if executor == "local" and (count := _local_workers(config, workers)) > 1:
            pool = stack.enter_context(closing(LocalExecutor(count, NEEDED_AT_THE_END)))
        from qsweep.pipeline.sweep.conduct import check_start, conduct

        check_start(config)
        if executor == "ray":
            from qsweep.pipeline.sweep.ray_executor import ray_executor

            pool = stack.enter_context(ray_executor(config, workers))
        return conduct(config, folder, pool)


def _local_workers(config: Config, asked: int | None) -> int:
    settings = config.sweep
    generation = min(settings.generation_size, settings.trials) * len(settings.seeds)
    most_useful = max(generation, 2 * len(settings.test_seeds))
    return min(asked or cores() // config.train.threads, most_useful)
