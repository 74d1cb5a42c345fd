"""A study from its checks to its files."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from qsweep.errors import QsweepError, as_failure, without_local_paths
from qsweep.pipeline.artifacts import Outputs
from qsweep.pipeline.benchmark.cells import Cell
from qsweep.pipeline.benchmark.recording import StudyRecording
from qsweep.pipeline.benchmark.report import write_files
from qsweep.pipeline.benchmark.summary import BenchmarkResult, Outcome, Summary
from qsweep.pipeline.benchmark.tuning import check_tuning, has_keys_to_tune, sweep_config, tune
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import naming, with_condition
from qsweep.pipeline.files import digest
from qsweep.pipeline.history import cells_in, remember
from qsweep.pipeline.runs.executors import Executor
from qsweep.pipeline.runs.identity import input_files
from qsweep.pipeline.runs.job import Job, Message
from qsweep.pipeline.runs.progress import Progress
from qsweep.pipeline.runs.reuse import Reuse, identify
from qsweep.pipeline.runs.runner import Runner, check_before_training
from qsweep.pipeline.runs.store import RunStore
from qsweep.pipeline.sweep.inputs import files_of_any_trial
from qsweep.pipeline.tracking.tracker import tracker_in
from qsweep.pipeline.training.baselines import score_baselines
from qsweep.pipeline.training.cautions import warn_about_environment
from qsweep.pipeline.training.forecast import announce_steps
from qsweep.pipeline.training.same_task import undoing_keys
from qsweep.pipeline.training.task import make_task

logger = logging.getLogger("qsweep")


def files_of_any_run(cells: Sequence[Cell], tunes: bool) -> list[Path]:
    files = []
    for cell in cells:
        config, seeds = cell.config, cell.config.train.seeds
        with naming(f"benchmark: {cell.name}"):
            files += input_files(config, seeds)
            files += files_of_any_trial(sweep_config(cell), config.sweep.seeds) if tunes else []
    return list(dict.fromkeys(files))


def run_study(
    config: Config, cells: Sequence[Cell], outputs: Outputs, executor: Executor, fresh: bool
) -> BenchmarkResult:
    reuse = Reuse(RunStore(outputs, "benchmark"), fresh)
    runner, tunes = Runner(executor, reuse), config.benchmark.tune
    outcomes = _checked(cells, tunes, runner)
    tracking = config.tracking
    with tracker_in(tracking.experiment, "benchmark", tracking.enabled) as tracker:
        for outcome in outcomes:
            if tunes and has_keys_to_tune(outcome.cell):
                _tune(outcome, runner)
        # Seed by seed, so that a mistake shows early and the time left is judged from every cell.
        seeds = config.benchmark.seeds
        wanted = [(outcome, seed) for seed in seeds for outcome in outcomes if not outcome.failures]
        jobs = [
            identify(
                Job(
                    config=outcome.cell.config,
                    seed=seed,
                    scored=True,
                    condition=outcome.cell.condition,
                )
            )
            for outcome, seed in wanted
        ]
        scorings = [outcome.cell.config.evaluate.model_dump() for outcome in outcomes]
        key = digest(
            [[job.key for job in jobs], scorings, config.benchmark.model_dump(mode="json")]
        )
        recording = StudyRecording(tracker, config, outcomes, key[:4] + reuse.attempt(key, jobs))
        _train(wanted, jobs, runner, recording)
        if not any(outcome.scores for outcome in outcomes):
            first = next(iter(outcomes[0].failures.values()))
            raise QsweepError(f"Every run failed. {outcomes[0].cell.name}: {first}")
        summary = Summary(outcomes, config.benchmark)
        files = write_files(outputs, summary)
        reuse.finish()
        remember(outputs, cells_in)
        recording.finish(summary, files)
    return summary.result(outputs.benchmark_report)


def _checked(cells: Sequence[Cell], tunes: bool, runner: Runner) -> list[Outcome]:
    outcomes, baselines = [], {}
    for cell in cells:
        with naming(f"benchmark: {cell.name}"):
            check_before_training(make_task(cell.config))
            scored = _scored_on_its_task(cell)
            if tunes and has_keys_to_tune(cell):
                check_tuning(scored, runner)
            task = make_task(scored.config).under(scored.condition)
            config = scored.scored_config
            played = [config.env.as_scored.model_dump(mode="json"), config.evaluate.model_dump()]
            if (key := digest([played, config.agent.use_action_mask])) not in baselines:
                announce_steps(make_task(cell.config), "For each cell, ")
                warn_about_environment(task)
                baselines[key] = score_baselines(task, config.train.seeds)
        outcomes.append(Outcome(scored, baselines[key]))
    return outcomes


def _scored_on_its_task(cell: Cell) -> Cell:
    """An agent that changes the environment trains with its change, and is scored without it."""
    config, condition = with_condition(cell.config, undoing_keys(cell.task_config, cell.config))
    return replace(cell, config=config, condition=condition)


def _tune(outcome: Outcome, runner: Runner) -> None:
    try:
        outcome.cell, outcome.tuned = tune(outcome.cell, runner)
        if any(key.startswith("env.") for key in outcome.tuned):
            cell = outcome.cell = _scored_on_its_task(outcome.cell)
            task = make_task(cell.config).under(cell.condition)
            outcome.baselines = score_baselines(task, cell.config.train.seeds)
    except Exception as cause:
        error = without_local_paths(str(as_failure(cause)))
        logger.warning("The sweep of %s failed: %s", outcome.cell.name, error)
        outcome.failures = dict.fromkeys(outcome.cell.config.train.seeds, f"Tuning failed: {error}")
        runner.drop_all()


def _train(
    wanted: Sequence[tuple[Outcome, int]],
    jobs: Sequence[Job],
    runner: Runner,
    recording: StudyRecording,
) -> None:
    known = [bool(runner.stored(job)) for job in jobs]
    logger.info("The study has %d runs, of which %d are already trained.", len(jobs), sum(known))
    with closing(
        Progress([f"seed {seed} of {outcome.cell.name}" for outcome, seed in wanted])
    ) as progress:

        def observe(index: int, message: Message) -> None:
            progress(index, message)
            recording(*wanted[index], message)

        requests = {
            index: runner.submit(jobs[index], partial(observe, index), may_fail=True)
            for index in sorted(range(len(jobs)), key=lambda index: not known[index])
        }
        for index, (outcome, seed) in enumerate(wanted):
            if isinstance(ended := runner.outcome(requests[index]), QsweepError):
                logger.warning("Seed %d of %s failed: %s", seed, outcome.cell.name, ended)
                outcome.failures[seed] = without_local_paths(str(ended))
                progress.give_up(index)
                recording.fail(outcome, seed)
            else:
                outcome.add(seed, ended)
