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
    """The training params that this task's runs read, by dotted key, as `auto` has chosen them."""
    params = params_in_force(task.config, task.features)
    return {key: task.choices.get(key, value) for key, value in params.items()}


def config_tag(config: Config) -> str:
    """A short digest of the training params, which tells configs apart in names."""
    return digest(training_params(config))[:4]


def run_name(config: Config) -> str:
    """The name of a config's MLflow run, such as `3f9a gamma=0.9`.

    It is the config's tag, and how the params differ from those of the project's other runs. The
    tag comes first, because MLflow cuts long names short.
    """
    if config.tracking.run_name:
        return config.tracking.run_name
    if trial := promoted_from(config):
        return f"{config_tag(config)} {trial}"
    params = _compared(config)
    history = sorted(remembered(), key=lambda entry: entry.date)
    others = [
        entry.params
        for entry in history
        if entry.kind == "run" and entry.params["env.id"] == config.env.id
    ]
    words = [config_tag(config)]
    if keys := differing_keys([params, *others]):
        # What sets it apart from the most runs comes first.
        keys.sort(key=lambda key: sum(other.get(key) == params.get(key) for other in others))
        changes = [_setting(key, params.get(key)) for key in keys]
    else:
        preset, changes = _nearest_preset(config)
        words.append(preset)
    words += changes[:MAX_CHANGES_NAMED]
    if len(changes) > MAX_CHANGES_NAMED:
        words.append(f"+{len(changes) - MAX_CHANGES_NAMED} more")
    return " ".join(words)


def promoted_from(config: Config) -> str | None:
    """The name of the latest trial that had these very params, if there is one.

    Trial 0 does not count, since it only repeats the params that its sweep began with.
    """
    params = _compared(config)
    trials = [entry for entry in remembered() if entry.kind == "trial" and entry.params == params]
    proposed = [trial for trial in trials if not trial.name.startswith("trial 0 ")]
    return max(proposed, key=lambda trial: trial.date).name if proposed else None


def _compared(config: Config) -> dict[str, Any]:
    """The params in the form that the history keeps, which leaves out the seeds."""
    return {key: value for key, value in params_in_force(config).items() if key != "train.seeds"}


def _setting(key: str, value: Any) -> str:
    return f"{key.partition('.')[2]}={label(value)}"


def _nearest_preset(config: Config) -> tuple[str, list[str]]:
    """The name of the preset (or `defaults`) that is closest to the config, and the changes."""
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
