"""`qsweep.benchmark`: a grid of agents, tasks and seeds, and their comparison."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from qsweep.errors import QsweepError, as_failure, without_local_paths
from qsweep.files import digest
from qsweep.pipeline.benchmark.cells import Cell, cells_of
from qsweep.pipeline.benchmark.mlflow_layout import BenchmarkLayout
from qsweep.pipeline.benchmark.report import write_files
from qsweep.pipeline.benchmark.summary import BenchmarkResult, BenchmarkSummary, Outcome
from qsweep.pipeline.benchmark.tuning import check_tuning, has_keys_to_tune, sweep_config, tune
from qsweep.pipeline.cache.identity import input_files
from qsweep.pipeline.cache.run_cache import identify
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import naming, with_condition
from qsweep.pipeline.evaluation.baselines import score_baselines
from qsweep.pipeline.evaluation.forecast import announce_steps
from qsweep.pipeline.outputs.paths import Folder, Outputs
from qsweep.pipeline.runs.choose_executor import Execution, Workload
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.inputs import files_of_any_trial
from qsweep.pipeline.task.env_warnings import warn_about_environment
from qsweep.pipeline.task.same_task import undoing_keys
from qsweep.pipeline.training.job import Job, Message
from qsweep.pipeline.user_code.session import Session

logger = logging.getLogger("qsweep")


def benchmark(
    config: Config,
    out: Folder = "outputs",
    *,
    workers: int | None = None,
    executor: str = "local",
    fresh: bool = False,
) -> BenchmarkResult:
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
    execution = Execution(workers, executor, fresh)
    outputs = Outputs(out)
    cells = cells_of(config)
    outputs.refuse_to_overwrite(outputs.benchmark, outputs.benchmark_files)
    with Session.open() as session:
        experiment = Experiment("benchmark", config, outputs, session, execution)
        with experiment.open():
            experiment.start_workers(_workload(config, cells, session))
            outcomes = _checked(cells, experiment)
            for outcome in outcomes:
                if config.benchmark.tune and has_keys_to_tune(outcome.cell):
                    _tune(outcome, experiment)
            grid = _grid(outcomes, config.benchmark.seeds)
            identity = _identity(config, outcomes, list(grid))
            tracker, key = experiment.track(identity, list(grid))
            layout = BenchmarkLayout(tracker, config, outcomes, identity[:4] + key)
            _train(grid, experiment, layout)
            if not any(outcome.scores for outcome in outcomes):
                first_error = next(iter(outcomes[0].failures.values()))
                raise QsweepError(f"Every run failed. {outcomes[0].cell.name}: {first_error}")
            summary = BenchmarkSummary(outcomes, config.benchmark)
            with experiment.writing() as staged:
                write_files(staged, summary)
                names = sorted(file.name for file in staged.benchmark.iterdir())
            layout.finish(summary, [outputs.benchmark / name for name in names])
        return summary.result(outputs.benchmark_report)


def _workload(config: Config, cells: Sequence[Cell], session: Session) -> Workload:
    tunes = config.benchmark.tune
    runs = len(cells) * len(config.benchmark.seeds)
    return Workload(
        threads=max(cell.config.train.threads for cell in cells),
        max_workers=max(runs, config.sweep.generation_size) if tunes else runs,
        has_user_code=any(session.code(cell.config).is_any for cell in cells),
        input_files=partial(_files_of_any_run, cells, tunes, session),
    )


def _files_of_any_run(cells: Sequence[Cell], tunes: bool, session: Session) -> list[Path]:
    files = []
    for cell in cells:
        config = cell.config
        with naming(f"benchmark: {cell.name}"):
            files += input_files(config, config.train.seeds, session)
            if tunes:
                files += files_of_any_trial(sweep_config(cell), config.sweep.seeds, session)
    return list(dict.fromkeys(files))


def _checked(cells: Sequence[Cell], experiment: Experiment) -> list[Outcome]:
    """An outcome for each cell, which so far has its baselines. A bad cell is refused."""
    outcomes = []
    baselines = {}
    for cell in cells:
        with naming(f"benchmark: {cell.name}"):
            experiment.check(cell.config)
            scored = _scored_on_its_task(cell, experiment)
            if experiment.config.benchmark.tune and has_keys_to_tune(cell):
                check_tuning(scored, experiment)
            task = experiment.task(scored.config)
            scored_task = task.under(scored.condition)
            config = scored.scored_config
            # Cells that are scored in the same way share their baselines.
            scoring = [config.env.as_scored.model_dump(mode="json"), config.evaluate.model_dump()]
            key = digest([scoring, config.agent.use_action_mask])
            if key not in baselines:
                announce_steps(experiment.task(cell.config), "For each cell, ")
                warn_about_environment(scored_task)
                baselines[key] = score_baselines(scored_task, config.train.seeds)
        outcomes.append(Outcome(scored, task, baselines[key]))
    return outcomes


def _scored_on_its_task(cell: Cell, experiment: Experiment) -> Cell:
    """The cell with a condition that undoes its agent's changes to the environment, if any."""
    undoing = undoing_keys(cell.task_config, experiment.task(cell.config))
    config, condition = with_condition(cell.config, undoing)
    return replace(cell, config=config, condition=condition)


def _tune(outcome: Outcome, experiment: Experiment) -> None:
    """Give the outcome's cell the params that a sweep finds for it, or else that sweep's error."""
    seeds = outcome.cell.config.train.seeds
    try:
        cell, outcome.tuned = tune(outcome.cell, experiment)
        if any(key.startswith("env.") for key in outcome.tuned):
            cell = _scored_on_its_task(cell, experiment)
            scored_task = experiment.task(cell.config).under(cell.condition)
            outcome.baselines = score_baselines(scored_task, seeds)
        outcome.cell = cell
        outcome.task = experiment.task(cell.config)
    except Exception as cause:
        error = without_local_paths(str(as_failure(cause)))
        logger.warning("The sweep of %s failed: %s", outcome.cell.name, error)
        outcome.failures = dict.fromkeys(seeds, f"Tuning failed: {error}")
        experiment.runner.drop_all()


def _grid(outcomes: Sequence[Outcome], seeds: Sequence[int]) -> dict[Job, Outcome]:
    """Each run's job, with the outcome that it belongs to."""
    grid = {}
    # Seed by seed, a mistake shows early, and the time left is judged from every cell.
    for seed in seeds:
        for outcome in outcomes:
            if outcome.failures:
                continue
            cell = outcome.cell
            job = Job(outcome.task, seed, scored=True, condition=cell.condition, group=cell.name)
            grid[identify(job)] = outcome
    return grid


def _identity(config: Config, outcomes: Sequence[Outcome], jobs: Sequence[Job]) -> str:
    scorings = [outcome.cell.config.evaluate.model_dump() for outcome in outcomes]
    return digest([[job.key for job in jobs], scorings, config.benchmark.model_dump(mode="json")])


def _train(grid: dict[Job, Outcome], experiment: Experiment, layout: BenchmarkLayout) -> None:
    """Train the grid, and add each run's record or its error to its outcome."""

    def observe(job: Job, message: Message) -> None:
        layout.recorder(grid[job]).observe(job, message)

    def note_failure(job: Job, error: QsweepError) -> None:
        outcome = grid[job]
        logger.warning("Seed %d of %s failed: %s", job.seed, outcome.cell.name, error)
        outcome.failures[job.seed] = without_local_paths(str(error))
        layout.recorder(outcome).log_failure(job.seed, outcome.failures[job.seed])

    missing = set(experiment.missing(list(grid)))
    trained = len(grid) - len(missing)
    logger.info("The study has %d runs, of which %d are already trained.", len(grid), trained)
    stored_first = sorted(grid, key=lambda job: job in missing)
    records = experiment.run(stored_first, observe, note_failure)
    for job, outcome in grid.items():
        if job in records:
            outcome.records.append(records[job])
