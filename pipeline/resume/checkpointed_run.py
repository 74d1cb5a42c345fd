"""Training one run with checkpoints, in whichever process its code may run."""

import logging
import pkgutil
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from typing import Any, Literal

from qsweep.envs.adapters.action_history import ActionHistory
from qsweep.errors import SECRETS, Interrupted, StopRun
from qsweep.interrupts import held_signals
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.resume.attempt import Attempt, RestoreMethod, what_is_saved
from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.resume.continuation import load_continued
from qsweep.pipeline.resume.restoring import UserCodeState
from qsweep.pipeline.task.devices import (
    cuda_settings,
    kind_of_machine,
    numeric_settings,
    training_device,
)
from qsweep.pipeline.task.policies import policy_bytes
from qsweep.pipeline.training.budget import check_updated
from qsweep.pipeline.training.events import Callback, Event, Logged, describe_step
from qsweep.pipeline.training.job import CurveRow, Message, Progressed
from qsweep.pipeline.training.trainer import Trainer
from qsweep.pipeline.user_code.inputs import UNSEEN, variables_among
from qsweep.pipeline.user_code.isolation import IN_CALLING_PROCESS
from qsweep.pipeline.user_code.reads import Reads

SECONDS_BETWEEN_REPORTS = 0.2

logger = logging.getLogger("qsweep")


def train(attempt: Attempt, reads: Reads) -> Generator[Message, None, RunRecord]:
    """Train a run from its checkpoint or its start. Yield its messages, and return its record.

    Args:
        reads: The record of what the user's code reads, which each checkpoint holds.
    """
    job = attempt.job
    with _opened(attempt, reads) as run:
        trainer = run.trainer
        yield from (CurveRow(row=row) for row in trainer.curve)
        if run.should_pause():
            return run.record()
        is_paused = False
        reported_at = time.monotonic()
        for event in run.events():
            run.note_updates()
            if isinstance(event, Logged):
                policy = run.policy() if event.evaluated and job.sends_policies else None
                yield CurveRow(row=event.row, is_new=True, policy=policy)
                is_paused = event.evaluated and run.should_pause()
                continue
            now = time.monotonic()
            is_interrupted = bool(attempt.signals)
            if is_interrupted or is_paused or now >= run.next_checkpoint_at:
                run.save()
            if is_interrupted:
                raise Interrupted(attempt.signals[0], what_is_saved(job, trainer.step))
            if is_paused:
                return run.record()
            if now - reported_at >= SECONDS_BETWEEN_REPORTS:
                reported_at = now
                yield Progressed(step=event.step, progress=event.progress)
        run.finish()
        return run.record()


@contextmanager
def _opened(attempt: Attempt, reads: Reads) -> Iterator["_CheckpointedRun"]:
    """Build and restore the run, under the numeric settings that it trains with."""
    job = attempt.job
    config = job.config.train
    # PyTorch's Adam lets moments decay into denormal numbers, which are very slow.
    settings = numeric_settings(config.threads, flush_denormals=config.backend == "torch")
    on_cuda = cuda_settings(config.tf32) if training_device(job.task) == "cuda" else nullcontext()
    history = ActionHistory() if attempt.keeps_history else None
    with (
        held_signals(attempt.signals),
        settings,
        on_cuda as cuda,
        closing(Trainer(job.task, job.seed, attempt.log, history)) as trainer,
    ):
        yield _CheckpointedRun(attempt, trainer, reads, cuda)


class _CheckpointedRun:
    """A trainer, with its checkpoints and the record of where it has run."""

    def __init__(
        self, attempt: Attempt, trainer: Trainer, reads: Reads, cuda: dict[str, bool] | None
    ) -> None:
        self._cuda = cuda
        self._reads = reads
        job = attempt.job
        self._job = job
        self._attempt = attempt
        self.trainer = trainer
        self._user_code = UserCodeState(trainer)
        self._checkpoints = Checkpoints(job.checkpoints) if job.checkpoints else None
        self._seconds_saving = 0.0
        self._was_stopped = False
        self._began = time.perf_counter()
        """The time at which the run would have begun, had it never been interrupted."""
        self._not_portable = attempt.not_portable
        device = training_device(trainer.task)
        self._machines = [kind_of_machine(device)] if self._not_portable else []
        self._restore()
        self._updates_before = trainer.updates
        self._has_updated = False
        self.next_checkpoint_at = time.monotonic() + job.config.train.checkpoint_every_seconds

    def _restore(self) -> None:
        """Load the run's own checkpoint, or else the state that it continues, if there is one."""
        job = self._job
        trainer = self.trainer
        state = self._checkpoints.load() if self._checkpoints else None
        if state:
            trainer.set_state(state["trainer"])
            self._began -= state["seconds"]
            step = describe_step(trainer.step)
            if self._attempt.way is RestoreMethod.HISTORY and trainer.step > 0:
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
        self._add_earlier_machines(state)

    def _add_earlier_machines(self, state: Mapping[str, Any]) -> None:
        """Take over where a restored state was trained, and warn if this machine differs."""
        if state["machines"] and self._machines and state["machines"][-1:] != self._machines:
            logger.warning(
                "Seed %d began on another kind of machine: %s, and this is %s. It is not portable "
                "(%s), so it will not end with the bits of an unbroken run.",
                self._job.seed,
                state["machines"][-1],
                self._machines[0],
                self._not_portable[0],
            )
        self._not_portable = list(dict.fromkeys(state["not_portable"] + self._not_portable))
        earlier = [machine for machine in state["machines"] if machine not in self._machines]
        self._machines = earlier + self._machines

    def events(self) -> Iterator[Event]:
        """The trainer's events, each of which the callbacks see too."""
        callbacks = self._attempt.callbacks
        return self._with_callbacks(callbacks) if callbacks else self.trainer.run()

    def note_updates(self) -> None:
        """Check the state of the user's code, as soon as the first update has run all of it."""
        if not self._has_updated and self.trainer.updates > self._updates_before:
            self._has_updated = True
            self._user_code.note_first_update()

    def finish(self) -> None:
        """Refuse a run that never learned, and keep its last state if the params ask for that."""
        job = self._job
        trainer = self.trainer
        if trainer.diverged:
            return
        if not (self._was_stopped or job.continues):
            check_updated(job.config, trainer.step, trainer.updates)
        if job.config.train.keep_state:
            self.save()

    def _with_callbacks(self, callbacks: Sequence[Callback]) -> Iterator[Event]:
        for event in self.trainer.run():
            yield event
            try:
                for callback in callbacks:
                    callback(event)
            except StopRun:
                self._was_stopped = self.trainer.progress < 1
                if last_event := self.trainer.stop():
                    yield last_event
                return

    def should_pause(self) -> bool:
        """Whether the job's `pause_when` rule ends the job at the curves so far."""
        rule = self._job.pause_when
        if not rule:
            return False
        rule_class = pkgutil.resolve_name(rule.id)
        wants_pause = rule_class(**rule.kwargs)
        return bool(wants_pause(self.trainer.curve))

    def policy(self) -> bytes:
        """The content of a policy file with the present weights."""
        return policy_bytes(self.trainer.task, self.trainer.weights())

    def save(self) -> None:
        """Write a checkpoint if the job has a folder for them, and set the time of the next."""
        if self._checkpoints:
            started = time.perf_counter()
            state = self._state(seconds=started - self._began)
            # A plugin may have kept a token that it was given, or has looked up.
            self._checkpoints.save(state, [*SECRETS.values(), *variables_among(state["reads"])])
            self._seconds_saving += time.perf_counter() - started
        self.next_checkpoint_at = time.monotonic() + self._job.config.train.checkpoint_every_seconds

    def _state(self, seconds: float) -> dict[str, Any]:
        """The content of a checkpoint of the run, which has taken `seconds` so far."""
        trainer = self.trainer
        trainer_state = trainer.get_state()
        witness = [asdict(episode) for episode in trainer.collector.witness.episodes(trainer.step)]
        reads = self._reads.result()
        user_code = None
        if self._attempt.has_user_code:
            is_all_seen = reads.keys().isdisjoint([UNSEEN, IN_CALLING_PROCESS])
            user_code = self._user_code.get_state(is_all_seen)
        return {
            "trainer": trainer_state,
            "seconds": seconds,
            "not_portable": self._not_portable,
            "machines": self._machines,
            "reads": reads,
            "witness": witness,
            "user_code": user_code,
            "has_ended": self._was_stopped or trainer.progress >= 1,
        }

    def _status(self) -> Literal["finished", "diverged", "paused"]:
        if self.trainer.diverged:
            return "diverged"
        if self.trainer.progress >= 1 or self._was_stopped:
            return "finished"
        return "paused"

    def record(self) -> RunRecord:
        """The record of the run as far as it has come."""
        trainer = self.trainer
        status = self._status()
        return RunRecord(
            seed=trainer.seed,
            status=status,
            step=trainer.step,
            policy=self.policy() if status == "finished" else None,
            curve=trainer.curve,
            episodes=trainer.collector.episodes,
            not_portable=self._not_portable,
            machines=self._machines,
            cuda=self._cuda,
            gradients_by=trainer.agents[trainer.task.learned[0]].learner.gradients_by,
            had_callbacks=bool(self._attempt.callbacks),
            was_stopped=self._was_stopped,
            seconds=time.perf_counter() - self._began,
            seconds_saving=self._seconds_saving,
            witness=trainer.collector.witness.episodes(trainer.step),
        )
