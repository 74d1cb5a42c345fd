"""What a worker does: train some seeds of some trials together, and score them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.pruning import Bar, hopeless_at
from qsweep.pipeline.sweep.trials import Curve, SeedResult
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.evaluation import means, random_score
from qsweep.pipeline.training.events import Ended, Event, Logged, Member
from qsweep.pipeline.training.fingerprint import fingerprint
from qsweep.pipeline.training.job import Job, Record
from qsweep.pipeline.training.scoring import final_figures
from qsweep.pipeline.training.setting import make_setting


@dataclass(frozen=True)
class Piece:
    """The `train.seeds` of one trial's config."""

    trial: int
    config: Config


class Task(BaseModel):
    pieces: list[Piece]
    bar: Bar
    share_of_memory: float
    fingerprint: dict[str, object]
    """Of the first piece, as the process that runs the sweep found it."""
    checkpoints: Path | None


class Reply(BaseModel):
    results: list[list[SeedResult]] = []
    """By piece."""
    error: str = ""
    is_user_error: bool = False


def answer(request: str) -> str:
    """A `Reply` to a `Task`, both as JSON, for a worker in another process."""
    task = Task.model_validate_json(request)
    try:
        _check_same_code(task)
        reply = Reply(results=perform(task))
    except QsweepError as error:
        reply = Reply(error=str(error), is_user_error=isinstance(error, UserError))
    return reply.model_dump_json()


def _check_same_code(task: Task) -> None:
    config = task.pieces[0].config
    try:
        make_setting(config)
        own = fingerprint(config)
    except UserError as error:
        raise UserError(
            f"In a worker process: {error}\nWorkers can only import: put the environment in a "
            "module and name it as module:Id, or use one local worker."
        ) from error
    if different := [part for part in own if own[part] != task.fingerprint[part]]:
        raise UserError(
            f"A worker differs from this process in: {', '.join(different)}. Workers need the same "
            "qsweep and libraries, and Ray ships only code and policies under the current folder."
        )


def perform(task: Task) -> list[list[SeedResult]]:
    members: list[Member] = []
    groups: list[list[Member]] = []
    for piece in task.pieces:
        seeds = enumerate(piece.config.train.seeds, start=len(members))
        groups.append([Member(id, seed, piece.config) for id, seed in seeds])
        members += groups[-1]
    group_of = {member.id: group for group in groups for member in group}
    checkpoints = Checkpoints(task.checkpoints) if task.checkpoints else None
    job = Job(members, checkpoints, task.share_of_memory)

    def pruned_at(group: Sequence[Member]) -> int | None:
        config, records = group[0].config, [job.records[member.id] for member in group]
        curves = [_curve(config, record) for record in records]
        reached = [
            curve[-1][0] if curve else 0
            for curve, record in zip(curves, records, strict=True)
            if record.status == "running"
        ]
        return hopeless_at(config, task.bar, curves, min(reached, default=math.inf))

    def observe(event: Event) -> None:
        if task.bar and isinstance(event, Logged | Ended):
            group = group_of[event.member.id]
            if pruned_at(group):
                job.stop([member.id for member in group])

    records = job.run(observe)
    return [
        _results(piece.config, [records[member.id] for member in group], pruned_at(group))
        for piece, group in zip(task.pieces, groups, strict=True)
    ]


def _curve(config: Config, record: Record) -> Curve:
    column = f"eval_{config.sweep.metric}"
    return [(int(row["step"]), row[column]) for row in record.curve if column in row]


def _results(config: Config, records: Sequence[Record], pruned_at: int | None) -> list[SeedResult]:
    setting = make_setting(config)
    results = []
    policies = [record.weights for record in records if record.weights and not pruned_at]
    played = iter(final_figures(setting, policies))
    for seed, record in zip(config.train.seeds, records, strict=True):
        curve = _curve(config, record)
        if pruned_at:
            # A seed that trained in an earlier batch went further, which must not show.
            results.append(
                SeedResult(seed, "pruned", None, [p for p in curve if p[0] <= pruned_at])
            )
            continue
        figures = means(next(played), 0) if record.weights else random_score(setting)
        score = figures.get(config.sweep.metric, math.nan)
        if not math.isfinite(score):
            raise QsweepError(f"{config.env.id} gave no finite {config.sweep.metric} to tune on.")
        results.append(SeedResult(seed, "finished" if record.weights else "diverged", score, curve))
    return results
