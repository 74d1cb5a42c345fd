"""What `qsweep init --env` finds out by making the environment: its preset and its data."""

from dataclasses import replace
from pathlib import Path

from qsweep.envs.images import has_image
from qsweep.pipeline.cache.identity import data_files, user_modules
from qsweep.pipeline.config.load import GENERAL_PRESET
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.task.task import Task, make_task
from qsweep.pipeline.user_code.inputs import POSSIBLE
from qsweep.pipeline.user_code.session import Session


def preset_for(config: Config, session: Session) -> str:
    """The name of the preset that suits these params' environment, which is made to find out."""
    if config.env.id.startswith("MinAtar/"):
        return "minatar"
    task = make_task(config, session)
    team = task.spec.teams[task.learned[0]]
    if "atari" in task.spec.notes:
        return "atari-cpu"
    if has_image(team.observation_space):
        return "images"
    return "teams" if team.agents > 1 else GENERAL_PRESET


def data_of(task: Task) -> list[Path]:
    """The files that the environment reads in an episode, or that its code or params name."""
    config = task.config
    # Random play needs no network, so nothing is chosen for one.
    task = replace(task, known_choices={})
    one_episode_task, reads = task.with_values({"env.baseline_episodes": 1}).watched()
    random_score(one_episode_task)
    # What a compiled package reads cannot be seen, and the whole folder is too much to copy.
    texts = [file.read_text("utf-8", "replace") for file in user_modules(config, task.session)]
    texts.append(config.env.model_dump_json())
    files = list(data_files(config))
    for name in reads.result():
        path = Path(name.removeprefix(POSSIBLE).removeprefix("file "))
        is_named = name.startswith(POSSIBLE) and any(path.name in text for text in texts)
        if name.startswith("file ") or is_named:
            files += filter(Path.is_file, [path, *path.rglob("*")])
    return list(dict.fromkeys(file.resolve() for file in files))
