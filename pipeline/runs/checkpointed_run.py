"""Training one run with checkpoints, in whichever process its code may run."""

import logging
import pkgutil
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict

from qsweep.envs.adapters.action_history import ActionHistory
from qsweep.errors import SECRETS, Interrupted, StopRun
from qsweep.pipeline.runs.attempt import Attempt, Way, what_is_saved
from qsweep.pipeline.runs.continuation import load_continued
from qsweep.pipeline.runs.interrupts import held_signals
from qsweep.pipeline.runs.job import CurveRow, Message, Progressed, RunResult
from qsweep.pipeline.runs.restoring import UserCodeState
from qsweep.pipeline.training.budget import check_updated
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.devices import (
    cuda_settings,
    kind_of_machine,
    numeric_settings,
    training_device,
)
from qsweep.pipeline.training.events import Callback, Event, Logged, describe_step
from qsweep.pipeline.training.policy_file import policy_bytes
from qsweep.pipeline.training.trainer import Trainer
from qsweep.pipeline.user_code.inputs import UNSEEN, variables_among
from qsweep.pipeline.user_code.isolation import IN_CALLING_PROCESS
from qsweep.pipeline.user_code.session import current_reads

SECONDS_BETWEEN_REPORTS = 0.2

logger = logging.getLogger("qsweep")


def train(attempt: Attempt) -> Generator[Message, None, RunResult]:
    """Yield the run's progress and rows, and return its result."""
    task = attempt.task
    job = attempt.job
    config = job.config.train
    # PyTorch's Adam lets moments decay into denormal numbers, which are very slow.
    settings = numeric_settings(config.threads, flush_denormals=config.backend == "torch")
    on_cuda = cuda_settings(config.tf32) if training_device(task) == "cuda" else nullcontext()
    history = ActionHistory() if attempt.keeps_history else None
    with (
        held_signals(attempt.signals),
        settings,
        on_cuda as cuda,
        closing(Trainer(task, job.seed, attempt.log, history)) as trainer,
    ):
        run = _CheckpointedRun(attempt, trainer)
        yield from run.train()
        return run.result(cuda)


class _CheckpointedRun:
    """A trainer, with its checkpoints and the record of where it has run."""

    def __init__(self, attempt: Attempt, trainer: Trainer) -> None:
        job = self._job = attempt.job
        self._attempt = attempt
        self._trainer = trainer
        self._user_code = UserCodeState(trainer)
        self._checkpoints = Checkpoints(job.checkpoints) if job.checkpoints else None
        self._seconds_saving, self._was_stopped = 0.0, False
        self._began = time.perf_counter()
        """When it would have begun, had it never been interrupted."""
        self._not_portable = attempt.not_portable
        device = training_device(trainer.task)
        self._machines = [kind_of_machine(device)] if self._not_portable else []
        self._restore()

    def _restore(self) -> None:
        job, trainer = self._job, self._trainer
        if state := self._checkpoints and self._checkpoints.load():
            trainer.set_state(state["trainer"])
            self._began -= state["seconds"]
            step = describe_step(trainer.step)
            if self._attempt.way is Way.HISTORY and trainer.step > 0:
                logger.info("Replaying seed %d's actions to restore its environments.", job.seed)
            self._user_code.restore_envs(state, self._attempt.way)
            if state["user_code"]:
                self._user_code.check_agent(state["user_code"])
            logger.info("Resuming seed %d from the checkpoint at %s.", job.seed, step)
        elif job.continues:
            state = load_continued(job.continues, trainer)
            self._user_code.restore_envs(state, self._attempt.way)
            source = job.config.train.continue_from
            logger.info(
                "Seed %d goes on from step %s in %s.", job.seed, f"{trainer.step:,}", source
            )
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

    def train(self) -> Iterator[Message]:
        job, trainer, config = self._job, self._trainer, self._job.config.train
        signals = self._attempt.signals
        callbacks = self._attempt.callbacks
        yield from (CurveRow(row=row) for row in trainer.curve)
        if is_paused := self._should_pause():
            return
        reported_at = saved_at = time.monotonic()
        has_updated = False
        updates_before = trainer.updates
        for event in self._events(callbacks) if callbacks else trainer.run():
            if not has_updated and (has_updated := trainer.updates > updates_before):
                self._user_code.note_first_update()
            if isinstance(event, Logged):
                policy = self._policy() if event.evaluated and job.sends_policies else None
                yield CurveRow(row=event.row, is_new=True, policy=policy)
                is_paused = event.evaluated and self._should_pause()
                continue
            now = time.monotonic()
            if signals or is_paused or now - saved_at >= config.checkpoint_every_seconds:
                is_interrupted = bool(signals)
                self._save()
                saved_at = time.monotonic()
                if is_interrupted:
                    raise Interrupted(signals[0], what_is_saved(job, trainer.step))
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
            reads = current_reads.get().result()
            state = progress | origin | {"reads": reads, "witness": witness, "user_code": None}
            state["has_ended"] = self._was_stopped or self._trainer.progress >= 1
            if self._attempt.has_user_code:
                is_all_seen = reads.keys().isdisjoint([UNSEEN, IN_CALLING_PROCESS])
                state["user_code"] = self._user_code.get_state(is_all_seen)
            # A plugin may have kept a token that it was given, or has looked up.
            self._checkpoints.save(state, [*SECRETS.values(), *variables_among(reads)])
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
            had_callbacks=bool(self._attempt.callbacks),
            was_stopped=self._was_stopped,
            seconds=time.perf_counter() - self._began,
            seconds_saving=self._seconds_saving,
            witness=trainer.collector.witness.episodes(trainer.step),
        )
