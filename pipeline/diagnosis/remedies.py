"""The params that a finding advises. Most go back towards the defaults."""

from typing import Any

from qsweep.pipeline.config.keys import flatten, has_effect
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.diagnosis.evidence import Evidence
from qsweep.pipeline.task import needs
from qsweep.pipeline.task.choices import REASONS, Choices, is_on

DEFAULTS = dict(flatten(Config().to_dict()))
TORSO_LEARNING_RATE = 2.5e-4
LOWEST_GAMMA = 0.5
"""The discount for a task in which an action bears only on its own reward."""


def usual_learning_rate(run: Evidence) -> float:
    """The default learning rate, or the usual one for a network with a torso."""
    return TORSO_LEARNING_RATE if "torso" in run.task.features else DEFAULTS["agent.learning_rate"]


def is_hasty(run: Evidence) -> bool:
    """Whether the learning rate is at least five times the usual one. SGD is exempt."""
    agent = run.task.agent
    return agent.learning_rate >= 5 * usual_learning_rate(run) and agent.optimizer != "sgd"


def defaults(run: Evidence, *keys: str) -> dict[str, Any]:
    """The defaults of those `keys` that are set otherwise, if they would have an effect."""
    params = dict(flatten(run.task.config.to_dict()))
    changed = {key: DEFAULTS[key] for key in keys if params.get(key) != DEFAULTS[key]}
    return {
        key: value
        for key, value in changed.items()
        if has_effect(key, params | changed, run.task.features)
    }


def unusual(run: Evidence) -> dict[str, Any]:
    """The defaults of the keys that are known to hold learning back.

    A user's own code is never among them, since it may be what makes the task learnable.
    """
    agent = run.task.agent
    model = run.task.model
    is_dense = "torso" not in run.task.features
    replays = agent.learner == "replay"
    suspects = {
        "model.hidden": min(model.hidden, default=0) < 16 and is_dense,
        "model.layer_norm": is_dense,
        "agent.learning_rate_decay": agent.learning_rate_decay == "none",
        "agent.replay_steps": replays and agent.replay_steps < min(10_000, run.steps / 4),
        "agent.batch_size": replays and agent.batch_size < 16,
        "agent.updates_per_step": replays and agent.updates_per_step < 0.02,
        "agent.warmup_steps": replays and agent.warmup_steps > max(run.steps / 2, 1000),
        "agent.epsilon.end": agent.epsilon.end < 0.005 and not (model.noisy or model.heads > 1),
        "agent.target": replays and agent.target == "none",
        "agent.gamma": run.gamma > 0.999,
        "agent.loss": is_dense,
        "agent.optimizer": agent.optimizer == "sgd",
    }
    return defaults(run, *(key for key, is_suspect in suspects.items() if is_suspect))


def parts_to_turn_on(run: Evidence) -> Choices:
    """What `auto` would turn on, of the parts that the params turn off.

    Finding that out takes random play, which a short run is spared, as its steps may be dear.
    """
    task = run.task
    params = dict(flatten(task.config.to_dict()))
    keys = [key for key in REASONS if not is_on(params[key])]
    if not needs.may_pick_rows(task.spec.teams[task.learned[0]]):
        keys = [key for key in keys if key != "model.torso"]
    if not keys or run.steps * len(run.records) < 4 * needs.STEPS:
        return {}
    choices = task.with_config(with_values(task.config, dict.fromkeys(keys, "auto"))).choices
    return {key: value for key, value in choices.items() if key in keys and is_on(value)}


def shorter_horizon(run: Evidence) -> dict[str, Any]:
    """A low gamma, if the actions bear on nothing that the network sees later."""
    model = run.task.model
    remembers_actions = model.history_steps or model.recurrent != "none"
    if remembers_actions or not run.is_bandit or min(run.horizon, run.length) < 5:
        return {}
    return {"agent.gamma": LOWEST_GAMMA}


def longer(run: Evidence) -> dict[str, Any]:
    """The params for a run that is at least four times as long."""
    train = run.task.config.train
    if train.is_offline:
        return {"train.offline_updates": 4 * train.offline_updates}
    budgets = {}
    if train.total_steps:
        least_steps = DEFAULTS["train.total_steps"] // 4
        budgets["train.total_steps"] = max(4 * train.total_steps, least_steps)
    if train.total_episodes:
        budgets["train.total_episodes"] = 4 * train.total_episodes
    return budgets


def unshaped(run: Evidence) -> dict[str, Any]:
    """The params that leave out the `train_only` wrappers."""
    return {"env.wrappers": run.task.config.env.as_scored.model_dump(mode="json")["wrappers"]}
