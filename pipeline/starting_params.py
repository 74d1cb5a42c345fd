"""Which preset `qsweep init --env` starts from."""

from typing import Any

from qsweep.envs.pictures import Pictures, describe_picture, is_large_picture
from qsweep.envs.space_checks import parts_of
from qsweep.pipeline.config.load import GENERAL_PRESET
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.training.task import make_task


def preset_for(config: Config) -> str:
    """The one that suits the environment of these params, which is made to find out."""
    if config.env.id.startswith("MinAtar/"):
        return "minatar"
    task = make_task(config)
    team = task.spec.teams[task.learned[0]]
    if "atari" in task.spec.notes:
        return "atari-cpu"
    if any(_is_image(part) for _, part in parts_of(team.observation_space)):
        return "images"
    return "teams" if team.agents > 1 else GENERAL_PRESET


def _is_image(space: Any) -> bool:
    return describe_picture(space, Pictures.BOUNDED) is not None and is_large_picture(space.shape)
