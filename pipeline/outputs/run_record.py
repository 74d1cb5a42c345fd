"""The record of one run, as workers send it, the cache stores it and every command reads it."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

Row = dict[str, int | float]
"""A row of a learning curve, by column."""


class JsonModel(BaseModel):
    """A model whose JSON can hold bytes, infinity and NaN."""

    model_config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )


@dataclass(frozen=True)
class Episode:
    """An episode of a run's witness or, if that is too long, its start."""

    seed: int
    steps: int
    actions: dict[str, str]
    """Each agent's action at each step, with spaces between them, by team."""
    checksum: int


class RunRecord(JsonModel):
    """What came of training one seed of one config."""

    kind: Literal["result"] = "result"
    seed: int
    status: Literal["finished", "diverged", "paused"]
    step: int
    policy: bytes | None
    """The policy file's content, if the run finished."""
    curve: list[Row]
    episodes: list[Row] = []
    not_portable: list[str] = []
    """The reasons why another kind of CPU may give other bits."""
    machines: list[str] = []
    """The kinds of machine that it was trained on, if there is such a reason."""
    cuda: dict[str, bool] | None = None
    """The settings under which it ran on CUDA, if it did."""
    gradients_by: str = ""
    """What computed the gradients: `kernel` or `autograd`."""
    had_callbacks: bool = Field(default=False, exclude=True)
    was_stopped: bool = False
    """Whether a callback has ended it before its budget."""
    seconds: float = 0.0
    """The time spent on training, over all the commands that had a part in it."""
    seconds_saving: float = 0.0
    scores: dict[str, float] | None = None
    """The final evaluation's means, or the random policy's if the run diverged."""
    reads: dict[str, str] = {}
    """The files, variables and modules that other people's code read in training, with digests."""
    scoring_reads: dict[str, str] = {}
    witness: list[Episode] = []
    steps_replayed: int = 0
    """The steps that were played again to see which episodes of the witness repeat."""
    has_drifted: bool = False
    """Whether a new instance played some episodes of the witness otherwise than training had."""

    def without_scores(self) -> Self:
        """A copy without the final evaluation's scores and reads."""
        return self.model_copy(update={"scores": None, "scoring_reads": {}})
