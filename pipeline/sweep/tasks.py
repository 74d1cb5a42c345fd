"""The tasks that a sweep tunes one setting for."""

from qsweep.errors import UserError
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.space import read_space
from qsweep.pipeline.config.variants import dotted, is_under, naming, variant

OWN_TASK = ""
"""The name of the params' own task, which is the only one without `sweep.tasks`."""


def task_configs(config: Config) -> dict[str, Config]:
    tasks, fixed = {}, ("sweep", *read_space(config.sweep.space))
    for name, keys in config.sweep.tasks.items():
        with naming(place_of(name)):
            for key in (key for key in dotted(keys) if is_under(key, fixed)):
                raise UserError(f"{key} is the sweep's to set, for all tasks alike.")
            tasks[name] = variant(config, keys, {})
    return tasks or {OWN_TASK: variant(config, {}, {})}


def place_of(task: str) -> str:
    return task and f"sweep.tasks.{task}"
