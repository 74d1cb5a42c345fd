"""One attempt to train a run, as it is handed to the process that trains, and how it may fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from qsweep.errors import QsweepError
from qsweep.models.batches import Log
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.training.events import Callback
from qsweep.pipeline.training.job import Job


class RestoreMethod(Enum):
    """How a run's environments are restored from a checkpoint."""

    EPISODES = auto()
    """Replay their present episodes, which is all that a library's environment needs."""
    CHECKED_EPISODES = auto()
    """Replay their present episodes, and check the digest of the instances and their modules."""
    HISTORY = auto()
    """Replay every action since step 0."""


class EnvsNotRestored(QsweepError):
    """One way to restore the environments has failed, and left the process unfit for another."""


class AgentNotRestored(QsweepError):
    """The user's objective, rule, plugin or torso has state that no checkpoint holds."""


@dataclass(frozen=True)
class Attempt:
    """A job, with all that the process that trains it needs to start or resume it in one way."""

    job: Job
    log: Log | None
    """The episodes of `train.logs`, which a command reads once for all its runs."""
    not_portable: list[str]
    """The reasons why another kind of CPU may give other bits."""
    has_user_code: bool
    keeps_history: bool
    """Whether the environment is a user's, whose resume may need every action."""
    signals: list[int]
    """The signals received so far. Training saves its state and stops once there is one."""
    callbacks: Sequence[Callback]
    way: RestoreMethod = RestoreMethod.EPISODES
    earlier_reads: Mapping[str, str] = field(default_factory=dict)
    """What the user's code had read by the checkpoint that this attempt goes on from."""


def agent_code(config: Config) -> tuple[str, ...]:
    """The import paths of the user's code that learns or acts."""
    torso = [config.model.torso] if ":" in config.model.torso else []
    others = [name for _, name, _ in config.agent.named_code]
    return tuple(torso + others)


def what_is_saved(job: Job, step: int) -> str:
    """What to tell a user who has stopped the run at this step."""
    if not job.checkpoints:
        return ""
    place = f"Step {step:,}" if step >= 0 else "The last offline update"
    return f"{place} of seed {job.seed} is saved: run the same command to carry on."
