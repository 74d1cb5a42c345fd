"""How a config appears in MLflow: the params that it reads, and a name of its own."""

from collections.abc import Collection
from typing import Any

from qsweep.models.section import TASK_FEATURES
from qsweep.pipeline.config.keys import flatten, has_effect, training_params, traits_of
from qsweep.pipeline.config.load import load_config, preset_path, preset_summaries, with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import label
from qsweep.pipeline.files import digest
from qsweep.pipeline.training.task import Task

MAX_CHANGES_NAMED = 3


def params_read(task: Task) -> dict[str, Any]:
    """By dotted key, the training params that this task's runs read."""
    return _params_in_force(task.config, task.features)


def _params_in_force(config: Config, features: Collection[str] = TASK_FEATURES) -> dict[str, Any]:
    params, defaults = dict(flatten(training_params(config))), dict(flatten(Config().to_dict()))

    def is_left_off(key: str, value: Any) -> bool:
        is_empty = value in (None, [], {}) and not traits_of(key).acts_when_null
        return is_empty and value == defaults.get(key, ...)

    return {
        key: value
        for key, value in params.items()
        if has_effect(key, params, features) and not is_left_off(key, value)
    }


def config_tag(config: Config) -> str:
    """It differs whenever a training param does."""
    return digest(training_params(config))[:4]


def run_name(config: Config) -> str:
    """Such as `3f9a cartpole gamma=0.9`: the tag, the nearest preset, and how the params differ.

    The tag comes first, because MLflow cuts long names short.
    """
    if config.tracking.run_name:
        return config.tracking.run_name
    bases = {"defaults": with_values(Config(), {"env.id": config.env.id})}
    for preset in preset_summaries():
        if config.env.id in preset_path(preset).read_text(encoding="utf-8"):
            bases[preset] = load_config(preset=preset)
    in_force = _params_in_force(config)
    changes = {name: _changes(base, in_force) for name, base in bases.items()}
    nearest = min(changes, key=lambda name: len(changes[name]))
    named, others = (
        changes[nearest][:MAX_CHANGES_NAMED],
        len(changes[nearest]) - MAX_CHANGES_NAMED,
    )
    return " ".join([config_tag(config), nearest, *named, *[f"+{others} more"] * (others > 0)])


def _changes(base: Config, in_force: dict[str, Any]) -> list[str]:
    before = dict(flatten(base.to_dict()))
    return [
        f"{key.partition('.')[2]}={label(value)}"
        for key, value in in_force.items()
        if value != before.get(key, ...)
    ]
