"""The request to train one run, and the messages that come back while it trains."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from qsweep.models.section import Component
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.outputs.run_record import JsonModel, Row, RunRecord
from qsweep.pipeline.task.task import Task

MAX_ATTEMPTS = 3
"""How often a job is begun, if the process that does it keeps dying."""


@dataclass(frozen=True, eq=False)
class Job:
    """A request to train one seed of a task."""

    task: Task
    seed: int
    scored: bool = False
    """Whether the final evaluation is played too."""
    condition: str | None = None
    """The entry of `evaluate.conditions` that the final evaluation is played under."""
    sends_policies: bool = False
    """Whether the policy of each periodic evaluation is sent back."""
    pause_when: Component | None = None
    """A class whose instance is given the curves at each evaluation, and may end the job early."""
    group: str = ""
    """What messages call its task, if a command has several."""

    # `identify` and the runner fill in the rest.
    key: str = ""
    checkpoints: Path | None = None
    continues: Path | None = None
    """The folder of checkpoints that `train.continue_from` leads to."""
    fingerprint: dict[str, str] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.task.config

    @property
    def name(self) -> str:
        return f"seed {self.seed} of {self.group}" if self.group else f"seed {self.seed}"


class Progressed(JsonModel):
    """How far a run has come."""

    kind: Literal["progressed"] = "progressed"
    step: int
    progress: float


class CurveRow(JsonModel):
    """A row of a run's curves. A resumed or reused run sends its earlier rows again."""

    kind: Literal["row"] = "row"
    row: Row
    is_new: bool = False
    policy: bytes | None = None


Message = Progressed | CurveRow | RunRecord
