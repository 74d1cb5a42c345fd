"""`qsweep.sweep`. It imports little, so that workers load torch while this process does."""

from pathlib import Path

from qsweep.errors import UserError
from qsweep.pipeline.artifacts import Folder, Outputs
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.ownership import sweep_files
from qsweep.pipeline.runs.choose_executor import check_executor, open_executor
from qsweep.pipeline.sweep.points import Points, task_configs, variants
from qsweep.pipeline.sweep.trials import SweepResult
from qsweep.pipeline.user_code.session import names_users_code, session


@session()
def sweep(
    config: Config,
    out: Folder = "outputs",
    *,
    workers: int | None = None,
    executor: str = "local",
    fresh: bool = False,
) -> SweepResult:
    """Search `sweep.space`, then judge the winner against `config` on `sweep.test_seeds`.

    Writes `out/sweep`. Called again, also with more `sweep.trials` or `sweep.budget`, it trains
    only what is missing.

    Args:
        workers: Processes to train in; by default the cores. It never changes a result.
        executor: `local`, or `ray` for a local Ray instance or the cluster at `RAY_ADDRESS`.
        fresh: Use no run that an earlier command stored.

    Raises:
        UserError: The space, the seeds or the metric cannot be used.
        QsweepError: No trial finished, or workers kept dying.
    """
    search, outputs = config.sweep, Outputs(out)
    check_executor(executor, workers)
    if shared := sorted(set(search.seeds) & set(search.test_seeds)):
        raise UserError(
            f"sweep.seeds and sweep.test_seeds share {shared}. The winner must be judged on seeds "
            "that it was not tuned on."
        )
    if config.train.continue_from is not None:
        raise UserError(
            "A sweep trains its own seeds from step 0: set train.continue_from to null."
        )
    Points(config).check(search.sampler)
    outputs.refuse_to_overwrite(outputs.sweep_files, sweep_files(outputs))
    generation = search.generation_size * len(search.seeds)
    max_useful = max(generation, 2 * len(search.test_seeds)) * len(task_configs(config))

    def inputs() -> list[Path]:
        from qsweep.pipeline.sweep.inputs import files_of_any_trial

        return files_of_any_trial(config, search.seeds + search.test_seeds)

    isolates = names_users_code(variants(config, search.seeds))
    with (
        outputs.claim(outputs.sweep),
        open_executor(
            executor, workers, config.train.threads, max_useful, inputs, isolates
        ) as pool,
    ):
        from qsweep.pipeline.sweep.run_sweep import run_sweep

        return run_sweep(config, outputs, pool, fresh)
