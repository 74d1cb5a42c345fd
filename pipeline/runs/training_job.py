"""Doing one job: restore the run, train it with checkpoints, and report how it ended."""

import logging
import pkgutil
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict

from qsweep.errors import SECRETS, Interrupted, StopRun
from qsweep.pipeline.runs.continuation import load_continued
from qsweep.pipeline.runs.interrupts import held_signals
from qsweep.pipeline.runs.job import CurveRow, Job, Message, Progressed, RunResult
from qsweep.pipeline.training.budget import check_updated
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.devices import (
    cuda_settings,
    kind_of_machine,
    numeric_settings,
    training_device,
    why_not_portable,
)
from qsweep.pipeline.training.evaluation import final_metrics, means
from qsweep.pipeline.training.events import Callback, Event, Logged, describe_step
from qsweep.pipeline.training.logged_episodes import files_of_logs
from qsweep.pipeline.training.policy_file import policy_bytes
from qsweep.pipeline.training.task import make_task
from qsweep.pipeline.training.trainer import Trainer
from qsweep.pipeline.training.witness import repeating
from qsweep.pipeline.user_code.reads import Watcher
from qsweep.pipeline.user_code.session import afresh, run_variables, session
from qsweep.pipeline.user_code.variables import RunVariables

SECONDS_BETWEEN_REPORTS = 0.2

logger = logging.getLogger("qsweep")


def run_job(job: Job, callbacks: Sequence[Callback] = ()) -> Generator[Message, None, None]:
    """Yield the run's progress and rows, and last its result."""
    with session(), held_signals() as signals:
        task, config = make_task(job.config), job.config.train
        # PyTorch's Adam lets moments decay into denormal numbers, which are very slow.
        settings = numeric_settings(config.threads, flush_denormals=config.backend == "torch")
        on_cuda = cuda_settings(config.tf32) if training_device(task) == "cuda" else nullcontext()
        not_portable = why_not_portable(task)
        with afresh(job.config) as watcher, settings, on_cuda as cuda:
            variables = run_variables(job.config)
            # A log may have changed since the job got its key.
            for file in files_of_logs(job.config):
                watcher.note(f"file {file.as_posix()}")
            with closing(Trainer(task, job.seed)) as trainer:
                run = _CheckpointedRun(job, trainer, not_portable, watcher, variables)
                yield from run.train(signals, callbacks)
                result = run.result(cuda)
        del run, trainer  # Their replay is freed before the evaluation's environments are made.
        if result.witness:
            with afresh(job.config):
                # An episode that depends on earlier ones, or on more than its seed, shows nothing.
                repeated = repeating(task.training_env, result.witness)
            result.steps_replayed = sum(episode.steps for episode in result.witness)
            result.witness, result.has_drifted = repeated, repeated != result.witness
        yield scored(job, result) if job.scored else result
    if signals:
        raise Interrupted(signals[0], _saved(job, result.step))


def scored(job: Job, result: RunResult) -> RunResult:
    if result.status == "paused":
        return result
    task = make_task(job.config).under(job.condition)
    with afresh(task.config) as watcher:
        scores = means(final_metrics(task, result.policy, job.seed))
    return result.model_copy(update={"scores": scores, "scoring_reads": watcher.reads})


def _saved(job: Job, step: int) -> str:
    place = f"Step {step:,}" if step >= 0 else "The last offline update"
    advice = f"{place} of seed {job.seed} is saved: run the same command to carry on."
    return advice if job.checkpoints else ""


class _CheckpointedRun:
    """A trainer, with its checkpoints and the record of where it has run."""

    def __init__(
        self,
        job: Job,
        trainer: Trainer,
        not_portable: list[str],
        watcher: Watcher,
        variables: RunVariables,
    ) -> None:
        self._job, self._trainer, self._watcher = job, trainer, watcher
        self._variables = variables
        self._checkpoints = Checkpoints(job.checkpoints) if job.checkpoints else None
        self._seconds_saving, self._was_stopped = 0.0, False
        self._began = time.perf_counter()
        """When it would have begun, had it never been interrupted."""
        self._not_portable = not_portable
        device = training_device(trainer.task)
        self._machines = [kind_of_machine(device)] if self._not_portable else []
        self._restore()

    def _restore(self) -> None:
        job, trainer = self._job, self._trainer
        if state := self._checkpoints and self._checkpoints.load():
            trainer.set_state(state["trainer"])
            self._watcher.take_over(state["reads"])
            self._variables.set_state(state["variables"])
            self._began -= state["seconds"]
            logger.info(
                "Resuming seed %d from the checkpoint at %s.", job.seed, describe_step(trainer.step)
            )
        elif job.continues:
            state = load_continued(job.continues, trainer)
        else:
            return
        if state["machines"] and self._machines and state["machines"][-1:] != self._machines:
            logger.warning(
                "Seed %d began on another kind of machine: %s, and this is %s. It is not portable "
                "(%s), so it will not end with the bits of an unbroken run.",
                *(job.seed, state["machines"][-1], self._machines[0], self._not_portable[0]),
            )
        self._not_portable = list(dict.fromkeys(state["not_portable"] + self._not_portable))
        earlier = [machine for machine in state["machines"] if machine not in self._machines]
        self._machines = earlier + self._machines

    def train(self, signals: list[int], callbacks: Sequence[Callback]) -> Iterator[Message]:
        job, trainer, config = self._job, self._trainer, self._job.config.train
        yield from (CurveRow(row=row) for row in trainer.curve)
        if is_paused := self._should_pause():
            return
        reported_at = saved_at = time.monotonic()
        is_settled, updates_before = False, trainer.updates
        for event in self._events(callbacks) if callbacks else trainer.run():
            if isinstance(event, Logged):
                policy = self._policy() if event.evaluated and job.sends_policies else None
                yield CurveRow(row=event.row, is_new=True, policy=policy)
                is_paused = event.evaluated and self._should_pause()
                continue
            if not is_settled and (is_settled := trainer.updates > updates_before):
                self._variables.settle()
            now = time.monotonic()
            if signals or is_paused or now - saved_at >= config.checkpoint_every_seconds:
                is_interrupted = bool(signals)
                self._save()
                saved_at = time.monotonic()
                if is_interrupted:
                    raise Interrupted(signals[0], _saved(job, trainer.step))
                if is_paused:
                    return
            if now - reported_at >= SECONDS_BETWEEN_REPORTS:
                reported_at = now
                yield Progressed(step=event.step, progress=event.progress)
        if not (self._was_stopped or trainer.diverged or job.continues):
            check_updated(job.config, trainer.step, trainer.updates)
        if config.keep_state and not trainer.diverged:
            self._save()

    def _events(self, callbacks: Sequence[Callback]) -> Iterator[Event]:
        for event in self._trainer.run():
            yield event
            try:
                for callback in callbacks:
                    callback(event)
            except StopRun:
                self._was_stopped = self._trainer.progress < 1
                yield from filter(None, [self._trainer.stop()])
                return

    def _should_pause(self) -> bool:
        rule = self._job.pause_when
        return bool(rule and pkgutil.resolve_name(rule.id)(**rule.kwargs)(self._trainer.curve))

    def _policy(self) -> bytes:
        return policy_bytes(self._trainer.task, self._trainer.weights())

    def _save(self) -> None:
        if self._checkpoints:
            started = time.perf_counter()
            origin = {"not_portable": self._not_portable, "machines": self._machines}
            progress = {"trainer": self._trainer.get_state(), "seconds": started - self._began}
            witness = list(
                map(asdict, self._trainer.collector.witness.episodes(self._trainer.step))
            )
            inputs = {"reads": self._watcher.reads, "witness": witness}
            state = progress | origin | inputs | {"variables": self._variables.get_state()}
            # A plugin or a module may have kept a token that it was given, or has looked up.
            read = [name.partition("variable ")[2] for name in self._watcher.reads]
            self._checkpoints.save(state, [*SECRETS.values(), *read])
            self._seconds_saving += time.perf_counter() - started

    def result(self, cuda: dict[str, bool] | None) -> RunResult:
        trainer = self._trainer
        has_finished = (trainer.progress >= 1 or self._was_stopped) and not trainer.diverged
        return RunResult(
            status="finished" if has_finished else "diverged" if trainer.diverged else "paused",
            step=trainer.step,
            policy=self._policy() if has_finished else None,
            curve=trainer.curve,
            episodes=trainer.collector.episodes,
            not_portable=self._not_portable,
            machines=self._machines,
            cuda=cuda,
            gradients_by=trainer.agents[trainer.task.learned[0]].learner.gradients_by,
            was_stopped=self._was_stopped,
            seconds=time.perf_counter() - self._began,
            seconds_saving=self._seconds_saving,
            reads=self._watcher.reads,
            witness=trainer.collector.witness.episodes(trainer.step),
        )
