"""The `train` stage: train every seed, and write policies and curves."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.artifacts import Folder, Outputs, read_training, write_training
from qsweep.pipeline.config.keys import training_params
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.runs.choose_executor import check_executor, open_executor
from qsweep.pipeline.runs.continuation import check_continuation
from qsweep.pipeline.runs.fingerprint import input_files
from qsweep.pipeline.runs.job import Job, Message, RunResult
from qsweep.pipeline.runs.progress import Progress
from qsweep.pipeline.runs.runner import Run, Runner, check_before_training, identify
from qsweep.pipeline.runs.store import RunStore, params_in
from qsweep.pipeline.stages.exports import name_stale_exports
from qsweep.pipeline.tracking.training import TrainingRecording, tracker_for
from qsweep.pipeline.training.cautions import warn_about_environment
from qsweep.pipeline.training.events import Callback
from qsweep.pipeline.training.task import Task, make_task

if TYPE_CHECKING:
    import pandas

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Training:
    """What `train` wrote."""

    policies: dict[int, Path]
    """The policy file of each seed that finished."""
    diverged: dict[int, int]
    """The step at which each other seed was stopped."""
    curves: Path
    """The learning curves, as CSV."""

    def to_pandas(self) -> "pandas.DataFrame":
        """The learning curves, with a row for each seed and step."""
        import pandas

        return pandas.read_csv(self.curves)


def train(
    config: Config,
    out: Folder = "outputs",
    *,
    workers: int | None = None,
    executor: str = "local",
    callbacks: Sequence[Callback] = (),
) -> Training:
    """Train a policy for each of `train.seeds`, into `out/train`.

    Called again, it carries on from the last checkpoint, and trains no finished seed twice.

    Args:
        workers: How many seeds train at once, each in a process of its own. It never changes a
            result. By default, `local` trains in this process and `ray` uses all its CPUs.
        executor: `local`, or `ray` for a local Ray instance or the cluster at `RAY_ADDRESS`.
        callbacks: Each is called with every `Stepped` and `Logged` event, and may raise `StopRun`.
            With any, every seed is trained in this process, even one that was finished before.

    Raises:
        UserError: The environment cannot be served, or the run would not fit in memory.
        QsweepError: Every seed diverged, the environment failed, or a file could not be written.
    """
    started, outputs, seeds = time.perf_counter(), Outputs(out), config.train.seeds
    check_executor(executor, workers)
    if callbacks and (executor != "local" or (workers or 1) > 1):
        raise UserError("Callbacks run in this process, so they need one local worker.")
    task = check_training(config, outputs)
    warn_about_environment(task)
    workers = workers or (1 if executor == "local" else None)
    with (
        outputs.claim(outputs.train),
        tracker_for(config) as tracker,
        open_executor(
            executor, workers, config.train.threads, len(seeds), lambda: input_files(config, seeds)
        ) as pool,
    ):
        pool.callbacks = callbacks
        runner, tracked = Runner(pool, RunStore(outputs, "train")), config.tracking.enabled
        runs = [identify(Job(config=config, seed=seed, sends_policies=tracked)) for seed in seeds]
        _say_what_is_there(runner, runs, outputs)
        recording = TrainingRecording(tracker, task, outputs, [run.key for run in runs])
        with closing(Progress([f"seed {seed}" for seed in seeds])) as progress:

            def observe(index: int, message: Message) -> None:
                progress(index, message)
                recording(seeds[index], message)

            results = dict(zip(seeds, runner.map(runs, observe), strict=True))
        before = _policy_digests(outputs)
        write_training(outputs, training_params(config), results)
        name_stale_exports(outputs, before, _policy_digests(outputs))
        recording.finish()
        kept = [run.key for run in runs if config.train.keep_state]
        sources = [run.job.continues.name for run in runs if run.job.continues]
        runner.store.remove_checkpoints_except(kept + sources)
        training = _summarise(outputs, results)
        took = time.perf_counter() - started
        saving = sum(result.seconds_saving for result in results.values())
        logger.info("Wrote %s after %.1f s (checkpoints took %.1f s).", outputs.train, took, saving)
    return training


def check_training(config: Config, outputs: Outputs) -> Task:
    task = make_task(config)
    check_before_training(task)
    check_continuation(config)
    for folder in (outputs.train, *(outputs.policy(seed).parent for seed in config.train.seeds)):
        if folder.is_file():
            raise UserError(f"{folder} is a file, where training needs a folder. Move it.")
    return task


def _policy_digests(outputs: Outputs) -> dict[int, str]:
    with suppress(UserError):
        return read_training(outputs).policies
    return {}


def _say_what_is_there(runner: Runner, runs: Sequence[Run], outputs: Outputs) -> None:
    if known := [str(run.job.seed) for run in runs if runner.stored(run)]:
        logger.info(
            "Already trained with these params and code, and reused from %s: seed %s.",
            *(outputs.results, ", ".join(known)),
        )
    if runs[0].job.config.train.continue_from is not None:
        return
    keys = {run.key for run in runs}
    others = [folder for folder in runner.store.checkpoint_folders() if folder.name not in keys]
    if old := [folder for folder in others if params_in(folder) is None]:
        logger.warning(
            "qsweep 0.1.0 left an unfinished run in %s, and this one starts afresh. To go on from "
            "it, stop now and run again with the same params and `-S train.continue_from=%s` (or "
            "set that key in params.yaml). It is kept until you delete it.",
            *(old[0], outputs.root),
        )
    if len(others) > len(old):
        logger.warning(
            "The params or code have changed since the run whose state is saved here, so this one "
            "starts afresh. The old state is kept until this run finishes, and "
            "`-S train.continue_from=%s` goes on from it.",
            outputs.root,
        )


def _summarise(outputs: Outputs, results: dict[int, RunResult]) -> Training:
    policies = {seed: outputs.policy(seed) for seed, result in results.items() if result.policy}
    diverged = {seed: result.step for seed, result in results.items() if not result.policy}
    lost = ", ".join(f"seed {seed} at step {step:,}" for seed, step in diverged.items())
    if not policies:
        raise QsweepError(f"Every seed diverged ({lost}). Try a lower agent.learning_rate.")
    if lost:
        logger.warning("Diverged: %s. Scores will count each at the random policy's.", lost)
    if reasons := next(iter(results.values())).not_portable:
        logger.info("Another kind of CPU may give other bits, because %s.", " and ".join(reasons))
    return Training(policies, diverged, outputs.curves)
