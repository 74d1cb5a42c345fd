"""`qsweep.benchmark`. It imports little, so that workers load torch while this process does."""

from pathlib import Path
from typing import TYPE_CHECKING

from qsweep.pipeline.artifacts import Folder, Outputs
from qsweep.pipeline.benchmark.cells import cells_of
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.ownership import benchmark_files
from qsweep.pipeline.runs.choose_executor import check_executor, open_executor
from qsweep.pipeline.user_code.session import names_users_code, session

if TYPE_CHECKING:
    from qsweep.pipeline.benchmark.summary import BenchmarkResult


@session()
def benchmark(
    config: Config,
    out: Folder = "outputs",
    *,
    workers: int | None = None,
    executor: str = "local",
    fresh: bool = False,
) -> "BenchmarkResult":
    """Train each of `benchmark.agents` on each of `benchmark.tasks`, with `benchmark.seeds`.

    Writes `out/benchmark`. Called again, also with more agents, tasks or seeds, it trains only
    what is missing. A run that fails is listed in the result's `failures`, and the others go on.

    Args:
        workers: Processes to train in; by default the cores. It never changes a result.
        executor: `local`, or `ray` for a local Ray instance or the cluster at `RAY_ADDRESS`.
        fresh: Use no run that an earlier command stored.

    Raises:
        UserError: Some agent cannot be trained on some task. Nothing has been trained then.
        QsweepError: Every run failed.
    """
    check_executor(executor, workers)
    outputs, cells, study = Outputs(out), cells_of(config), config.benchmark
    outputs.refuse_to_overwrite(outputs.benchmark_files, benchmark_files(outputs))
    threads = max(cell.config.train.threads for cell in cells)
    max_useful = max(len(cells) * len(study.seeds), study.tune * config.sweep.generation_size)

    def inputs() -> list[Path]:
        from qsweep.pipeline.benchmark.run_study import files_of_any_run

        return files_of_any_run(cells, study.tune)

    isolates = names_users_code(cell.config for cell in cells)
    with (
        outputs.claim(outputs.benchmark),
        open_executor(executor, workers, threads, max_useful, inputs, isolates) as pool,
    ):
        from qsweep.pipeline.benchmark.run_study import run_study

        return run_study(config, cells, outputs, pool, fresh)
