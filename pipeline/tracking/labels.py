"""How a config appears in MLflow: the params that it reads, and a name of its own."""

from typing import Any

from qsweep.files import digest
from qsweep.pipeline.config.keys import flatten, params_in_force, training_params
from qsweep.pipeline.config.load import load_config, preset_path, preset_summaries, with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import label
from qsweep.pipeline.outputs.history import differing_keys, remembered
from qsweep.pipeline.task.task import Task

MAX_CHANGES_NAMED = 3


def params_read(task: Task) -> dict[str, Any]:
    """By dotted key, the training params that this task's runs read."""
    return params_in_force(task.config, task.features)


def config_tag(config: Config) -> str:
    """It differs whenever a training param does."""
    return digest(training_params(config))[:4]


def run_name(config: Config) -> str:
    """Such as `3f9a gamma=0.9`: the tag, and how the params differ from the project's other runs.

    The tag comes first, because MLflow cuts long names short.
    """
    if config.tracking.run_name:
        return config.tracking.run_name
    if trial := promoted_from(config):
        return f"{config_tag(config)} {trial}"
    ours, tried = _compared(config), sorted(remembered(), key=lambda attempt: attempt.date)
    others = [a.params for a in tried if a.kind == "run" and a.params["env.id"] == config.env.id]
    if keys := differing_keys([ours, *others]):
        # What sets it apart from the most runs comes first.
        keys.sort(key=lambda key: sum(other.get(key) == ours.get(key) for other in others))
        words, changes = [], [_setting(key, ours.get(key)) for key in keys]
    else:
        preset, changes = _nearest_preset(config)
        words = [preset]
    more = len(changes) - MAX_CHANGES_NAMED
    return " ".join(
        [config_tag(config), *words, *changes[:MAX_CHANGES_NAMED], *[f"+{more} more"] * (more > 0)]
    )


def promoted_from(config: Config) -> str | None:
    """The latest trial that had these very params. Trial 0 is where a sweep began."""
    ours = _compared(config)
    trials = [a for a in remembered() if a.kind == "trial" and a.params == ours]
    proposed = [trial for trial in trials if not trial.name.startswith("trial 0 ")]
    return max(proposed, key=lambda trial: trial.date).name if proposed else None


def _compared(config: Config) -> dict[str, Any]:
    return {key: value for key, value in params_in_force(config).items() if key != "train.seeds"}


def _setting(key: str, value: Any) -> str:
    return f"{key.partition('.')[2]}={label(value)}"


def _nearest_preset(config: Config) -> tuple[str, list[str]]:
    bases = {"defaults": with_values(Config(), {"env.id": config.env.id})}
    for preset in preset_summaries():
        if config.env.id in preset_path(preset).read_text(encoding="utf-8"):
            bases[preset] = load_config(preset=preset)
    changes = {name: _changes(base, params_in_force(config)) for name, base in bases.items()}
    return min(changes.items(), key=lambda item: len(item[1]))


def _changes(base: Config, in_force: dict[str, Any]) -> list[str]:
    before = dict(flatten(base.to_dict()))
    return [
        _setting(key, value) for key, value in in_force.items() if value != before.get(key, ...)
    ]
