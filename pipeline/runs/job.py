"""The request to train one run, and the messages that come back. Both travel as JSON."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from qsweep.envs.rehearsal import Rehearsals
from qsweep.models.section import Component
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.training.events import Episode

MAX_ATTEMPTS = 3
"""How often a job is begun, if the process that does it keeps dying."""

Row = dict[str, int | float]


class _Json(BaseModel):
    model_config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )


class Job(_Json):
    config: Config
    seed: int
    scored: bool = False
    """Also play the final evaluation."""
    condition: str | None = None
    """The one of `evaluate.conditions` that it is played under."""
    sends_policies: bool = False
    """Send the policy of each periodic evaluation."""
    pause_when: Component | None = None
    """A class whose instance is given the curves at each evaluation, and may end the job early."""

    # `identify` and the runner fill in the rest.
    key: str = ""
    checkpoints: Path | None = None
    continues: Path | None = None
    """The folder of checkpoints that `train.continue_from` leads to."""
    fingerprint: dict[str, str] = {}
    """As the process that asks found it, for a worker to compare with its own."""
    rehearsals: Rehearsals = Field(default_factory=Rehearsals)
    parcel: bytes = b""
    """For a worker, what the run needs of the calling program. It is never stored."""


class Progressed(_Json):
    kind: Literal["progressed"] = "progressed"
    step: int
    progress: float


class CurveRow(_Json):
    """A resumed or reused run sends its earlier rows again."""

    kind: Literal["row"] = "row"
    row: Row
    is_new: bool = False
    policy: bytes | None = None


class RunResult(_Json):
    kind: Literal["result"] = "result"
    status: Literal["finished", "diverged", "paused"]
    step: int
    policy: bytes | None
    """The policy file's content, if the run finished."""
    curve: list[Row]
    episodes: list[Row]
    not_portable: list[str]
    """The reasons why another kind of CPU may give other bits."""
    machines: list[str]
    """The kinds of machine that it was trained on, if there is such a reason."""
    cuda: dict[str, bool] | None = None
    """The settings under which it ran on CUDA, if it did."""
    gradients_by: str = ""
    """`kernel` or `autograd`."""
    had_callbacks: bool = Field(default=False, exclude=True)
    was_stopped: bool = False
    """A callback has ended it before its budget."""
    seconds: float = 0.0
    """Spent on training, over all the commands that had a part in it."""
    seconds_saving: float = 0.0
    scores: dict[str, float] | None = None
    """The final evaluation's means, or the random policy's if the run diverged."""
    reads: dict[str, str] = {}
    """The files, variables and modules that other people's code read in training, with digests."""
    scoring_reads: dict[str, str] = {}
    witness: list[Episode] = []
    steps_replayed: int = 0
    """To see which episodes of the witness repeat."""
    has_drifted: bool = False
    """A new instance played some episodes of the witness otherwise than training had."""

    def without_scores(self) -> Self:
        return self.model_copy(update={"scores": None, "scoring_reads": {}})


class LogLine(_Json):
    """What a worker logged."""

    kind: Literal["log"] = "log"
    level: int
    text: str


class Failure(_Json):
    kind: Literal["failure"] = "failure"
    text: str
    cause: Literal["qsweep", "user", "worker", "disk"]


Message = Progressed | CurveRow | RunResult
Reply: TypeAdapter[Message | LogLine | Failure] = TypeAdapter(
    Annotated[Message | LogLine | Failure, Field(discriminator="kind")]
)
