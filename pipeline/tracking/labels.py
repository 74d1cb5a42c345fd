"""How a config appears in MLflow: the params that it reads, and a name of its own."""

from collections.abc import Iterator
from typing import Any

from qsweep.models.config import CONVOLUTIONAL_TORSOS
from qsweep.pipeline.config.keys import flatten, training_params, traits_of
from qsweep.pipeline.config.load import load_config, preset_path, preset_summaries, with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import label
from qsweep.pipeline.files import digest
from qsweep.pipeline.training.task import Task

MOST_CHANGES_NAMED = 3
OF_REPLAY = (
    "agent.batch_size",
    "agent.updates_per_step",
    "agent.warmup_steps",
    "agent.replay_steps",
    "agent.double",
    "agent.prioritized.",
    "agent.munchausen.",
)


def params_read(task: Task) -> dict[str, Any]:
    """By dotted key, the training params that this task's runs read."""
    params, unread = _params_in_force(task.config), tuple(_unread_by_task(task))
    return {key: value for key, value in params.items() if not key.startswith(unread)}


def _params_in_force(config: Config) -> dict[str, Any]:
    params, unread = dict(flatten(training_params(config))), tuple(_unread_by_switches(config))

    def is_read(key: str) -> bool:
        traits = traits_of(key)
        is_replaced = traits.replaced_by and params[traits.replaced_by] is not None
        conditions = (when.holds(params[when.key]) for when in traits.read_when or ())
        return all(conditions) and not is_replaced and not key.startswith(unread)

    def is_left_off(key: str, value: Any) -> bool:
        is_empty = value in (None, [], {}) and not traits_of(key).acts_when_null
        return is_empty and value == defaults.get(key, ...)

    defaults = dict(flatten(Config().to_dict()))
    return {
        key: value for key, value in params.items() if is_read(key) and not is_left_off(key, value)
    }


def _unread_by_switches(config: Config) -> Iterator[str]:
    """The starts of such keys, beyond those whose traits say when they are read."""
    model, agent = config.model, config.agent
    yield from OF_REPLAY if agent.learner == "online" else ("agent.online.",)
    if agent.online.apply == "per_actor":
        yield from ("agent.online.epochs", "agent.online.minibatches")
    if model.distribution != "c51":
        yield "model.value_"
    if model.distribution != "none":
        yield "agent.loss"
    if agent.optimizer != "adam":
        yield "agent.adam_epsilon"
    if not config.train.eval_every_steps:
        yield "train.eval_episodes"


def _unread_by_task(task: Task) -> Iterator[str]:
    networks, teams = list(task.architectures.values()), task.spec.teams
    if "atari" not in task.spec.notes:
        yield "env.atari."
    if len(task.learned) == 1:
        yield "env.stand_in"
    if not any(team.masked for team in teams.values()):
        yield "agent.use_action_mask"
    if task.config.agent.mixer == "independent" and all(one.task.agents == 1 for one in networks):
        yield "agent.mixer"
    if not any(network.has_torso for network in networks):
        yield from ("model.torso", "model.pixel_", "model.precision")
        if task.config.train.device != "cuda":
            yield "train.tf32"
    elif task.config.model.torso not in ("auto", *CONVOLUTIONAL_TORSOS):
        yield from ("model.torso_norm", "model.pixel_")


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
    own = _params_in_force(config)
    changes = {name: _changes(base, own) for name, base in bases.items()}
    nearest = min(changes, key=lambda name: len(changes[name]))
    named, others = (
        changes[nearest][:MOST_CHANGES_NAMED],
        len(changes[nearest]) - MOST_CHANGES_NAMED,
    )
    return " ".join([config_tag(config), nearest, *named, *[f"+{others} more"] * (others > 0)])


def _changes(base: Config, own: dict[str, Any]) -> list[str]:
    before = dict(flatten(base.to_dict()))
    return [
        f"{key.partition('.')[2]}={label(value)}"
        for key, value in own.items()
        if value != before.get(key, ...)
    ]
