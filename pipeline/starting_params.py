"""Which preset `qsweep init --env` starts from."""

from qsweep.envs.images import is_image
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
    if any(is_image(part) for _, part in parts_of(team.observation_space)):
        return "images"
    return "teams" if team.agents > 1 else GENERAL_PRESET
