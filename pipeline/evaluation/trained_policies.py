"""The policies that `train` wrote, as the commands after it use them."""

import logging
from dataclasses import dataclass, replace

from qsweep.envs.images import Images
from qsweep.errors import UserError
from qsweep.pipeline.config.keys import flatten, training_params, traits_of
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import label
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.train_folder import TrainingSummary, read_training
from qsweep.pipeline.task.task import Task, make_task
from qsweep.pipeline.user_code.session import Session

MAX_NAMED = 5

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class TrainFolder:
    """The outputs of `train`, with the task in which to play their policies."""

    outputs: Outputs
    record: TrainingSummary
    task: Task
    """The environment and evaluation that are asked for now, with the agent that was trained."""

    @property
    def seeds(self) -> list[int]:
        return list(self.record.seeds)

    @property
    def finished(self) -> list[int]:
        return list(self.record.policies)

    @property
    def diverged(self) -> list[int]:
        return [seed for seed in self.seeds if seed not in self.finished]


def warn_of_other_params(config: Config, trained: TrainFolder) -> None:
    """Warn if `config` asks for other training params than the policies were trained with."""
    asked = dict(flatten(training_params(config)))
    used = dict(flatten(training_params(trained.task.config)))
    differing = [
        f"{key} {label(used.get(key))}, not {label(asked.get(key))}"
        for key in asked | used
        if asked.get(key) not in (used.get(key), trained.record.choices.get(key, ...))
        and traits_of(key).needs in (None, *trained.task.features)
    ]
    if differing:
        logger.warning(
            "These params are not what was trained. The policies in %s are used as they are, and "
            "they had %s%s. To try the new params, run `qsweep train` or `qsweep run` with them.",
            trained.outputs.train,
            "; ".join(differing[:MAX_NAMED]),
            " and more" if len(differing) > MAX_NAMED else "",
        )


def read_train_folder(config: Config, outputs: Outputs, session: Session) -> TrainFolder:
    """Read what `train` wrote, and refuse a folder with no policy that `config` can play."""
    record = read_training(outputs)
    folder = outputs.train
    env = record.params["env"]
    torso = record.params["model"].get("torso", "")
    if env.get("id") != config.env.id:
        raise UserError(
            f"The policies in {folder} are for {env.get('id')}, not for {config.env.id}. "
            "Give the params or preset that trained them."
        )
    if ":" in torso and torso != config.model.torso:
        # Outputs may have been pulled from anyone, so only the params choose what is imported.
        raise UserError(
            f"The policies in {folder} need model.torso: {torso}. Set it if you trust it."
        )
    if not record.policies:
        raise UserError(f"{folder} holds no policy: every seed diverged.")
    values = {section: record.params[section] for section in ("model", "agent", "train")}
    as_trained = ("num_envs", "scale_observations", "action_bins", "max_joint_actions")
    values |= {f"env.{name}": env[name] for name in as_trained if name in env}
    images = Images[record.images] if record.images else None
    task = make_task(with_values(config, values), session, images)
    return TrainFolder(outputs, record, replace(task, known_choices=record.choices))
