"""What training takes, and the plain events that it yields."""

from dataclasses import dataclass
from typing import Literal

from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.training.policy import TeamWeights

Row = dict[str, float]


@dataclass(frozen=True)
class Member:
    """One seed of one config. Its `id` is unique among those trained together."""

    id: int
    seed: int
    config: Config


@dataclass(frozen=True)
class Logged:
    """A row of a member's learning curves. One with an evaluation comes with the weights scored."""

    member: Member
    row: Row
    weights: TeamWeights | None = None


@dataclass(frozen=True)
class EpisodesEnded:
    member: Member
    rows: list[Row]


@dataclass(frozen=True)
class Ended:
    member: Member
    status: Literal["finished", "diverged", "stopped"]
    step: int
    weights: TeamWeights | None
    """None unless it finished."""


@dataclass(frozen=True)
class Stepped:
    """Every running member has taken a step. State may be saved, and members stopped, now."""

    step: int
    progress: list[float]


@dataclass(frozen=True)
class Saving:
    """A checkpoint is about to be written. No earlier event will come again after a resume."""


Event = Logged | EpisodesEnded | Ended | Stepped | Saving
