"""What a command and its workers in other processes tell each other, as JSON."""

import pickle
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter

from qsweep.envs.probe import ProbeCache
from qsweep.models.section import Component
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import under_condition
from qsweep.pipeline.outputs.run_record import JsonModel
from qsweep.pipeline.task.task import Task, probe_cache
from qsweep.pipeline.training.job import Job, Message


class JobRequest(JsonModel):
    """A `Job` whose task is replaced by all that a worker needs to resolve that task again."""

    config: Config
    probe_cache: ProbeCache
    parcel: bytes
    """The pickled parts of the calling program that the run needs. It is never stored."""
    seed: int
    scored: bool
    condition: str | None
    sends_policies: bool
    pause_when: Component | None
    group: str
    key: str
    checkpoints: Path | None
    continues: Path | None
    fingerprint: dict[str, str]

    @classmethod
    def of(cls, job: Job) -> Self:
        """The request that stands for this job."""
        session = job.task.session
        items = set(session.code(job.config).items)
        if job.condition:
            items.update(session.code(under_condition(job.config, job.condition)).items)
        parcel = pickle.dumps(session.program.pack(sorted(items)))
        fields = {name: value for name, value in vars(job).items() if name != "task"}
        return cls(config=job.config, probe_cache=probe_cache(session), parcel=parcel, **fields)

    def job(self, task: Task) -> Job:
        """The job of this request, with the task that the worker has resolved."""
        fields = {name: value for name, value in self if name in Job.__dataclass_fields__}
        return Job(task, **fields)


class LogLine(JsonModel):
    """A line that a worker logged."""

    kind: Literal["log"] = "log"
    level: int
    text: str


class Failure(JsonModel):
    """The error that ended a worker's job."""

    kind: Literal["failure"] = "failure"
    text: str
    cause: Literal["qsweep", "user", "worker", "disk"]


Reply: TypeAdapter[Message | LogLine | Failure] = TypeAdapter(
    Annotated[Message | LogLine | Failure, Field(discriminator="kind")]
)
"""The parser of any line that a worker sends."""
