"""The `train` stage: train every seed, and write policies and curves."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qsweep.errors import QsweepError, UserError
from qsweep.files import digest
from qsweep.pipeline.cache.identity import fingerprint, input_files
from qsweep.pipeline.cache.run_cache import RunCache, identify
from qsweep.pipeline.config.keys import training_params
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.datasets.logged_episodes import log_summary
from qsweep.pipeline.evaluation.forecast import announce_steps
from qsweep.pipeline.evaluation.periodic import steps_of_evaluations
from qsweep.pipeline.evaluation.step_counts import steps_before_training
from qsweep.pipeline.outputs.paths import EXPORT_MARK, Folder, Outputs
from qsweep.pipeline.outputs.provenance import read_provenance
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.outputs.train_folder import read_training, write_training
from qsweep.pipeline.runs.choose_executor import Execution, Workload
from qsweep.pipeline.runs.default_workers import default_workers
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.stages.stage_inputs import note_training
from qsweep.pipeline.task.env_warnings import warn_about_environment
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.tracking.iqm_curves import IqmCurves
from qsweep.pipeline.tracking.labels import params_read, promoted_from, run_name
from qsweep.pipeline.tracking.page import seeds_page
from qsweep.pipeline.tracking.periodic_policies import PeriodicPolicies
from qsweep.pipeline.tracking.recorder import Recorder
from qsweep.pipeline.tracking.run_link import RunLink
from qsweep.pipeline.tracking.tracker import Tracker
from qsweep.pipeline.training.events import Callback, describe_step
from qsweep.pipeline.training.job import Job, Message
from qsweep.pipeline.user_code.inputs import Inputs, merged
from qsweep.pipeline.user_code.session import Session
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
    execution = Execution(workers=workers, executor=executor, fresh=fresh, callbacks=callbacks)
    with Session.open() as session:
        return train_stage(Experiment("train", config, Outputs(out), session, execution))


def train_stage(experiment: Experiment) -> Training:
    """Do the work of `train`, within a command that may run other stages too."""
    started = time.perf_counter()
    config = experiment.config
    outputs = experiment.outputs
    task = check_training(experiment)
    with experiment.open():
        inputs = fingerprint(task, config.train.seeds)
        jobs = [
            identify(Job(task, seed, sends_policies=config.tracking.enabled))
            for seed in config.train.seeds
        ]
        tracker, key = experiment.track(digest([job.key for job in jobs]), jobs)
        missing = experiment.missing(jobs)
        # Workers are told what these steps show, so they are taken before any starts.
        check_steps = steps_before_training(task)
        if experiment.execution.callbacks:
            logger.info("With callbacks, seeds train in this process and will not be reused.")
        _say_what_is_there(experiment.cache, jobs, missing, task)
        recorder = _recorder(tracker, key, task)
        experiment.start_workers(_workload(task, len(missing), experiment.execution))
        periodic = PeriodicPolicies(outputs, jobs[0])

        def observe(job: Job, message: Message) -> None:
            recorder.observe(job, message)
            periodic.observe(job, message)

        records = list(experiment.run(jobs, observe).values())

        old_policies = policy_digests_in(outputs)
        with experiment.writing() as staged:
            write_train_folder(task, staged, inputs, records, check_steps)
        _remove_stale_results(outputs)
        note_training(task, outputs, inputs, experiment.execution.fresh)
        name_stale_exports(outputs, old_policies, policy_digests_in(outputs))
        if config.tracking.enabled:
            RunLink(key).save(outputs)
            recorder.log_files([outputs.curves])
            tracker.flush()
        experiment.cache.forget_mlflow_key()
        training = _summarise(outputs, records)
        if missing:
            tracker.leave_to_next_stage()
        seconds = time.perf_counter() - started
        seconds_saving = sum(record.seconds_saving for record in records)
        logger.info(
            "Wrote %s after %.1f s (checkpoints took %.1f s).",
            outputs.train,
            seconds,
            seconds_saving,
        )
    return training


def check_training(experiment: Experiment) -> Task:
    """The task to train, which is refused if it cannot be trained or its files not be written."""
    config = experiment.config
    outputs = experiment.outputs
    task = experiment.check(config)
    for folder in (outputs.train, *(outputs.policy(seed).parent for seed in config.train.seeds)):
        if folder.is_file():
            raise UserError(f"{folder} is a file, where training needs a folder. Move it.")
    files = [outputs.summary, outputs.params, outputs.identity, outputs.curves]
    files += map(outputs.policy, config.train.seeds)
    if config.train.log_episodes:
        files.append(outputs.training_episodes)
    outputs.refuse_to_overwrite(outputs.train, files)
    return task


def _workload(task: Task, runs: int, execution: Execution) -> Workload:
    config = task.config
    user_has_chosen = execution.workers or execution.executor == "ray" or execution.callbacks
    return Workload(
        threads=config.train.threads,
        max_workers=runs if user_has_chosen else default_workers(task, runs),
        has_user_code=task.session.code(config).is_any,
        input_files=partial(input_files, config, config.train.seeds, task.session),
    )


def _recorder(tracker: Tracker, key: str, task: Task) -> Recorder:
    """Open the training's MLflow run, with a run in it for each seed."""
    config = task.config
    name = run_name(config) if tracker.is_enabled else ""
    recorder = Recorder(tracker, key, name, params_read(task), iqm_curves=IqmCurves(task))
    recorder.run.describe(seeds_page(None, len(config.train.seeds)))
    if tracker.is_enabled and (trial := promoted_from(config)):
        recorder.run.tags({"promoted_from": trial})
    for seed in config.train.seeds:
        recorder.seed_run(seed)  # MLflow then lists them in order, whichever starts first.
    return recorder


def write_train_folder(
    task: Task, outputs: Outputs, inputs: Inputs, records: Sequence[RunRecord], check_steps: int = 0
) -> None:
    """Write the train folder. `check_steps` counts the steps that checks took before training."""
    reads = merged(record.reads for record in records)
    witness = [asdict(episode) for record in records for episode in record.witness]
    identity = {"fingerprint": inputs, "reads": reads, "witness": witness}
    steps = {
        "training": sum(max(record.step, 0) for record in records),
        "evaluations": sum(steps_of_evaluations(record.curve) for record in records),
        "checks": check_steps + sum(record.steps_replayed for record in records),
    }
    summary: dict[str, Any] = {"env_steps": steps | {"total": sum(steps.values())}}
    if task.choices:
        summary["choices"] = task.choices
    if logs := log_summary(task):
        summary["logs"] = logs
    write_training(outputs, training_params(task.config), identity, records, **summary)


def _remove_stale_results(outputs: Outputs) -> None:
    """Delete the scores and videos of earlier policies, which would pass for this run's."""
    tagged = [*outputs.root.glob("evaluate-*"), *outputs.root.glob("rollouts-*")]
    for folder in [outputs.evaluate, outputs.rollouts, *tagged]:
        with suppress(UserError):
            provenance = read_provenance(folder)
            if provenance and not provenance.is_of(outputs):
                for file in outputs.own_files(folder):
                    file.unlink(missing_ok=True)


def policy_digests_in(outputs: Outputs) -> dict[int, str]:
    """Each seed's policy digest in the train folder, or nothing if that cannot be read."""
    with suppress(UserError):
        return read_training(outputs).policies
    return {}


def _say_what_is_there(
    cache: RunCache, jobs: Sequence[Job], missing: Sequence[Job], task: Task
) -> None:
    """Say which seeds are reused, what training is ahead, and whether other runs left state."""
    outputs = cache.store.outputs
    train = task.config.train
    reused = [str(job.seed) for job in jobs if job not in missing]
    if reused:
        logger.info(
            "Already trained with these params, code and data, and reused from %s: seed %s.",
            outputs.results,
            ", ".join(reused),
        )
    if not missing:
        return
    if not train.is_offline:  # These calls take steps in the environment.
        announce_steps(task)
        warn_about_environment(task)
    others = set(cache.store.checkpoint_folders()) - set(map(cache.checkpoints, jobs))
    if others and not (train.continue_from or train.is_offline):
        logger.info(
            "%s also holds the state of runs with other params, code or data. To go on from that, "
            "add `%s`. `qsweep clean` frees its space.",
            cache.store.resume,
            command_line("-S", f"train.continue_from={outputs.root}"),
        )


def _summarise(outputs: Outputs, records: Sequence[RunRecord]) -> Training:
    """Report the seeds that diverged, and return what `train` wrote. It fails if all diverged."""
    policies = {record.seed: outputs.policy(record.seed) for record in records if record.policy}
    diverged = {record.seed: record.step for record in records if not record.policy}
    lost = ", ".join(f"seed {seed} at {describe_step(step)}" for seed, step in diverged.items())
    if not policies:
        raise QsweepError(f"Every seed diverged ({lost}). Try a lower agent.learning_rate.")
    if lost:
        logger.warning("Diverged: %s. Scores will count each at the random policy's.", lost)
    if reasons := records[0].not_portable:
        logger.info("Another kind of CPU may give other bits, because %s.", " and ".join(reasons))
    return Training(policies, diverged, outputs.curves)


def name_stale_exports(outputs: Outputs, before: Mapping[int, str], now: Mapping[int, str]) -> None:
    """Warn of each ONNX file that was exported from a policy that training has replaced.

    Args:
        before: The policies' digests before training, by seed.
        now: The policies' digests after training, by seed.
    """
    replaced = [policy for policy in before.values() if policy not in now.values()]
    if not replaced:
        return
    exports = {*outputs.root.rglob("*.onnx"), *Path().glob("*.onnx")}
    for path in sorted(filter(Path.is_file, exports)):
        content = path.read_bytes()
        if any(f"{EXPORT_MARK}{policy}".encode() in content for policy in replaced):
            logger.warning(
                "%s is stale: it is of an earlier policy. `qsweep export` renews it.", path
            )
