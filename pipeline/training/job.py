"""Training any set of members to the end: in batches, with checkpoints, across restarts."""

import json
import logging
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from qsweep.errors import Interrupted
from qsweep.pipeline.config.schema import Config, training_params
from qsweep.pipeline.training.assembly import (
    architecture_of,
    arithmetic,
    choose_device,
    starting_weights,
    trains_alone,
)
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.events import (
    Ended,
    EpisodesEnded,
    Event,
    Logged,
    Member,
    Row,
    Saving,
    Stepped,
)
from qsweep.pipeline.training.interrupts import held_signals
from qsweep.pipeline.training.loop import Batch
from qsweep.pipeline.training.memory import members_that_fit
from qsweep.pipeline.training.players import fixed_player
from qsweep.pipeline.training.policy import TeamWeights
from qsweep.pipeline.training.setting import LEARNED, Setting, make_setting

MOST_MEMBERS_A_BATCH = 64
"""Larger batches outgrow the CPU's cache and gain nothing."""

logger = logging.getLogger("qsweep")


@dataclass
class Record:
    """What a member has come to. `status` is running, or how it `Ended`."""

    status: str = "running"
    step: int = 0
    weights: TeamWeights | None = None
    curve: list[Row] = field(default_factory=list)
    episodes: list[Row] = field(default_factory=list)


def batch_key(config: Config) -> str:
    """Equal for configs whose members can train in one batch."""
    params = training_params(config)
    del params["train"]["seeds"]
    for key in ("gamma", "learning_rate", "learning_rate_decay", "epsilon"):
        del params["agent"][key]
    return json.dumps(params, sort_keys=True)


def check_before_training(setting: Setting) -> None:
    """Refuse at once what would fail later: too little memory, no GPU, a wrong policy file."""
    config = setting.config
    members_that_fit(setting)
    choose_device(setting)
    for team, player in setting.players.items():
        if player != LEARNED:
            fixed_player(setting, team, player, 1)
        elif config.train.warm_start:
            for seed in config.train.seeds:
                starting_weights(setting, architecture_of(setting, team), team, seed)


class Job:
    """Carries on from `checkpoints`, whose folder must be for these very members and code."""

    def __init__(
        self,
        members: Sequence[Member],
        checkpoints: Checkpoints | None = None,
        share_of_memory: float = 1.0,
    ) -> None:
        self._members, self._checkpoints = members, checkpoints
        self._share_of_memory = share_of_memory
        self._stopping: set[int] = set()
        self.records = {member.id: Record() for member in members}
        self.attempt = uuid.uuid4().hex
        """Tells this run from other runs of the same params. A resumed run keeps it."""
        self.seconds_saving = 0.0
        self._unfinished: dict[str, Any] | None = None
        if state := checkpoints and checkpoints.load():
            self.attempt, self._unfinished = state["attempt"], state["batch"]
            self.records = {int(id): Record(**record) for id, record in state["records"].items()}
            logger.info("Resuming from the checkpoint at step %s.", f"{state['step']:,}")
        else:
            self._save(None)

    def stop(self, ids: Collection[int]) -> None:
        """End these members after the present step. Call it from `run`'s observer."""
        self._stopping.update(ids)

    def run(self, observe: Callable[[Event], None] = lambda event: None) -> dict[int, Record]:
        with held_signals() as signals:
            while members := self._next_members():
                with arithmetic(members[0].config.train.threads), closing(Batch(members)) as batch:
                    if self._unfinished:
                        batch.set_state(self._unfinished["state"])
                        self._unfinished = None
                    self._run_batch(batch, observe, signals)
                del batch  # Its replay must be freed before the next is sized.
        if signals:  # It came while the last checkpoint was being written.
            raise self._interruption(signals[0], "All training")
        return self.records

    def _next_members(self) -> list[Member]:
        if self._unfinished:
            return [member for member in self._members if member.id in self._unfinished["ids"]]
        waiting = [
            member for member in self._members if self.records[member.id].status == "running"
        ]
        if not waiting:
            return []
        setting = make_setting(waiting[0].config)
        most = min(members_that_fit(setting, self._share_of_memory), MOST_MEMBERS_A_BATCH)
        key = batch_key(setting.config)
        alike = [member for member in waiting if batch_key(member.config) == key]
        return alike[: 1 if trains_alone(setting) else most]

    def _run_batch(
        self, batch: Batch, observe: Callable[[Event], None], signals: list[int]
    ) -> None:
        period = batch.members[0].config.train.checkpoint_every_seconds
        saved_at = time.monotonic()
        for event in batch.run():
            self._record(event)
            observe(event)
            if not isinstance(event, Stepped):
                continue
            if self._stopping:
                for member in batch.members:
                    if member.id in self._stopping:
                        self._record(ended := Ended(member, "stopped", event.step, None))
                        observe(ended)
                batch.drop(self._stopping)
                self._stopping &= {
                    id for id, one in self.records.items() if one.status == "running"
                }
            if signals or not batch.members or time.monotonic() - saved_at >= period:
                interrupted = bool(signals)
                observe(Saving())
                self._save(batch)
                saved_at = time.monotonic()
                if interrupted:
                    raise self._interruption(signals[0], f"Step {event.step:,}")

    def _interruption(self, signal: int, saved: str) -> Interrupted:
        kept = f"{saved} is saved: run the same command to carry on."
        return Interrupted(signal, kept if self._checkpoints else "")

    def _record(self, event: Event) -> None:
        if isinstance(event, Logged):
            self.records[event.member.id].curve.append(event.row)
        elif isinstance(event, EpisodesEnded):
            self.records[event.member.id].episodes += event.rows
        elif isinstance(event, Ended):
            record = self.records[event.member.id]
            record.status, record.step, record.weights = event.status, event.step, event.weights

    def _save(self, batch: Batch | None) -> None:
        if self._checkpoints is None:
            return
        started = time.perf_counter()
        ids = [member.id for member in batch.members] if batch else []
        state = {
            "attempt": self.attempt,
            "step": batch.step if batch else 0,
            "records": {str(id): vars(record) for id, record in self.records.items()},
            "batch": {"ids": ids, "state": batch.get_state()} if batch and ids else None,
        }
        self._checkpoints.save(state, owner=str(ids))
        self.seconds_saving += time.perf_counter() - started
