"""The `train` stage: train every seed, and write policies and curves."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.artifacts import EXPORT_MARK, Folder, Outputs, read_training, write_training
from qsweep.pipeline.config.keys import training_params
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.files import digest
from qsweep.pipeline.history import remember, run_in
from qsweep.pipeline.ownership import evaluate_files, rollout_files, train_files
from qsweep.pipeline.provenance import read_provenance
from qsweep.pipeline.runs.choose_executor import check_executor, open_executor
from qsweep.pipeline.runs.continuation import check_continuation
from qsweep.pipeline.runs.default_workers import default_workers
from qsweep.pipeline.runs.executors import WorkerDiffers
from qsweep.pipeline.runs.identity import fingerprint, input_files
from qsweep.pipeline.runs.job import Job, Message, RunResult
from qsweep.pipeline.runs.progress import Progress
from qsweep.pipeline.runs.reuse import Reuse, identify
from qsweep.pipeline.runs.runner import Runner, check_before_training
from qsweep.pipeline.runs.store import RunStore
from qsweep.pipeline.stages.stage_inputs import note_training
from qsweep.pipeline.tracking.training import TrainingRecording, tracker_for
from qsweep.pipeline.training.cautions import warn_about_environment
from qsweep.pipeline.training.events import Callback, describe_step
from qsweep.pipeline.training.forecast import announce_steps
from qsweep.pipeline.training.logged_episodes import log_summary
from qsweep.pipeline.training.step_counts import steps_before_training, steps_of_evaluations
from qsweep.pipeline.training.task import Task, make_task
from qsweep.pipeline.user_code.inputs import Inputs, merged
from qsweep.pipeline.user_code.session import names_users_code, session
from qsweep.shell import command_line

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


@session()
def train(
    config: Config,
    out: Folder = "outputs",
    *,
    workers: int | None = None,
    executor: str = "local",
    callbacks: Sequence[Callback] = (),
    fresh: bool = False,
) -> Training:
    """Train a policy for each of `train.seeds`, into `out/train`.

    Called again, it carries on from the last checkpoint, and trains no finished seed twice.

    Args:
        workers: How many seeds train at once, each in a process of its own. It never changes a
            result. By default, `local` uses all cores if that saves time, and `ray` all its CPUs.
        executor: `local`, or `ray` for a local Ray instance or the cluster at `RAY_ADDRESS`.
        callbacks: Each is called with every `Stepped` and `Logged` event, and may raise `StopRun`.
            With any, every seed is trained in this process, and no result is reused.
        fresh: Use no run that an earlier command stored.

    Raises:
        UserError: The environment cannot be served, or the job would not fit in memory.
        QsweepError: Every seed diverged, the environment failed, or a file could not be written.
    """
    started, outputs, seeds = time.perf_counter(), Outputs(out), config.train.seeds
    check_executor(executor, workers)
    if callbacks and (executor != "local" or (workers or 1) > 1):
        raise UserError("Callbacks run in this process, so they need one local worker.")
    task = check_training(config, outputs)
    with outputs.claim(outputs.train), tracker_for(config) as tracker:
        reuse, tracked = Reuse(RunStore(outputs, "train"), fresh), config.tracking.enabled
        inputs = fingerprint(config, seeds)
        jobs = [identify(Job(config=config, seed=seed, sends_policies=tracked)) for seed in seeds]
        attempt = reuse.attempt(digest([job.key for job in jobs]), jobs)
        missing = [job for job in jobs if callbacks or not reuse.result(job)]
        # Workers are told what these steps show, so they are taken before any starts.
        checks = steps_before_training(task)
        if callbacks:
            logger.info("With callbacks, seeds train in this process and will not be reused.")
        _say_what_is_there(reuse, jobs, missing, task)
        recording = TrainingRecording(tracker, task, outputs, attempt)

        def train_on(workers: int | None) -> dict[int, RunResult]:
            files = partial(input_files, config, seeds)
            threads = config.train.threads
            isolates = names_users_code([config])
            with (
                open_executor(executor, workers, threads, len(missing), files, isolates) as pool,
                closing(Progress([f"seed {seed}" for seed in seeds])) as progress,
            ):

                def observe(index: int, message: Message) -> None:
                    progress(index, message)
                    recording(seeds[index], message)

                pool.callbacks = callbacks
                return dict(zip(seeds, Runner(pool, reuse).map(jobs, observe), strict=True))

        if workers or executor == "ray":
            results = train_on(workers)
        else:
            try:
                results = train_on(1 if callbacks else default_workers(task, missing))
            except WorkerDiffers:
                logger.info(
                    "Workers would not see what your program has set, so this process trains."
                )
                results = train_on(1)
        reuse.finish()
        before = _policy_digests(outputs)
        _write(task, outputs, inputs, results, checks)
        _remove_stale_results(outputs)
        note_training(config, outputs, inputs, fresh)
        remember(outputs, run_in)
        name_stale_exports(outputs, before, _policy_digests(outputs))
        recording.finish()
        reuse.end_attempt()
        training = _summarise(outputs, results)
        if missing:
            tracker.leave_to_next_stage()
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
    files = [outputs.summary, outputs.params, outputs.identity, outputs.curves]
    files += [outputs.training_episodes] * config.train.log_episodes
    outputs.refuse_to_overwrite(
        [*files, *map(outputs.policy, config.train.seeds)], train_files(outputs)
    )
    return task


def _write(
    task: Task, outputs: Outputs, inputs: Inputs, results: dict[int, RunResult], checks: int
) -> None:
    reads = merged(result.reads for result in results.values())
    witness = [asdict(episode) for result in results.values() for episode in result.witness]
    identity = {"fingerprint": inputs, "reads": reads, "witness": witness}
    steps = {
        "training": sum(max(result.step, 0) for result in results.values()),
        "evaluations": sum(steps_of_evaluations(task, result.curve) for result in results.values()),
        "checks": checks + sum(result.steps_replayed for result in results.values()),
    }
    summary: dict[str, Any] = {"env_steps": steps | {"total": sum(steps.values())}}
    if logs := log_summary(task):
        summary["logs"] = logs
    with outputs.renewing(outputs.summary, train_files(outputs)) as staged:
        write_training(staged, training_params(task.config), identity, results, **summary)


def _remove_stale_results(outputs: Outputs) -> None:
    """Delete the scores and videos of earlier policies, which would pass for this run's."""
    folders = [*outputs.root.glob("evaluate-*"), *outputs.root.glob("rollouts-*")]
    for tag in dict.fromkeys([None, *(folder.name.partition("-")[2] for folder in folders)]):
        tagged = Outputs(outputs.root, tag)
        for folder, ours in [(tagged.evaluate, evaluate_files), (tagged.rollouts, rollout_files)]:
            with suppress(UserError):
                if (made := read_provenance(folder)) and not made.is_of(outputs):
                    for file in ours(tagged):
                        file.unlink(missing_ok=True)


def _policy_digests(outputs: Outputs) -> dict[int, str]:
    with suppress(UserError):
        return read_training(outputs).policies
    return {}


def _say_what_is_there(
    reuse: Reuse, jobs: Sequence[Job], missing: Sequence[Job], task: Task
) -> None:
    outputs, train = reuse.store.outputs, task.config.train
    if known := [str(job.seed) for job in jobs if job not in missing]:
        logger.info(
            "Already trained with these params, code and data, and reused from %s: seed %s.",
            *(outputs.results, ", ".join(known)),
        )
    if not missing:
        return
    if not train.is_offline:  # These take steps.
        announce_steps(task)
        warn_about_environment(task)
    others = set(reuse.store.checkpoint_folders()) - set(map(reuse.checkpoints, jobs))
    if others and not (train.continue_from or train.is_offline):
        logger.info(
            "%s also holds the state of runs with other params, code or data. To go on from that, "
            "add `%s`. `qsweep clean` frees its space.",
            *(reuse.store.resume, command_line("-S", f"train.continue_from={outputs.root}")),
        )


def _summarise(outputs: Outputs, results: dict[int, RunResult]) -> Training:
    policies = {seed: outputs.policy(seed) for seed, result in results.items() if result.policy}
    diverged = {seed: result.step for seed, result in results.items() if not result.policy}
    lost = ", ".join(f"seed {seed} at {describe_step(step)}" for seed, step in diverged.items())
    if not policies:
        raise QsweepError(f"Every seed diverged ({lost}). Try a lower agent.learning_rate.")
    if lost:
        logger.warning("Diverged: %s. Scores will count each at the random policy's.", lost)
    if reasons := next(iter(results.values())).not_portable:
        logger.info("Another kind of CPU may give other bits, because %s.", " and ".join(reasons))
    return Training(policies, diverged, outputs.curves)


def name_stale_exports(outputs: Outputs, before: Mapping[int, str], now: Mapping[int, str]) -> None:
    """`before` and `now` are the policies' digests, by seed."""
    gone = {seed: policy for seed, policy in before.items() if policy not in now.values()}
    exports = {*outputs.root.rglob("*.onnx"), *Path().glob("*.onnx")} if gone else ()
    for path in sorted(filter(Path.is_file, exports)):
        content = path.read_bytes()
        if any(f"{EXPORT_MARK}{policy}".encode() in content for policy in gone.values()):
            logger.warning(
                "%s is stale: it is of an earlier policy. `qsweep export` renews it.", path
            )
