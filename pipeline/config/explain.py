"""Error messages for wrong params, which name each key, its value and what is allowed."""

import difflib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from qsweep.errors import UserError
from qsweep.models.section import When, choices_of
from qsweep.pipeline.config.keys import all_fields, fields_by_key

OTHER_NAMES = {
    "buffer_size": "agent.replay_steps",
    "end_e": "agent.epsilon.end",
    "env_id": "env.id",
    "env_kwargs": "env.kwargs",
    "env_wrapper": "env.wrappers",
    "eval_freq": "train.eval_every_steps",
    "exploration_final_eps": "agent.epsilon.end",
    "exploration_fraction": "agent.epsilon.fraction",
    "exploration_initial_eps": "agent.epsilon.start",
    "gradient_steps": "agent.updates_per_step",
    "learning_starts": "agent.warmup_steps",
    "lr": "agent.learning_rate",
    "n_envs": "env.num_envs",
    "n_quantiles": "model.atoms",
    "n_steps": "agent.n_step",
    "n_timesteps": "train.total_steps",
    "n_trials": "sweep.trials",
    "net_arch": "model.hidden",
    "normalize": "env.scale_observations or agent.reward_scale",
    "policy": "model.torso",
    "policy_kwargs": "model.hidden",
    "start_e": "agent.epsilon.start",
    "target_network_frequency": "agent.target_every_steps",
    "target_update_interval": "agent.target_every_steps",
    "tau": "agent.target_tau",
    "total_timesteps": "train.total_steps",
    "train_freq": "agent.updates_per_step",
    "train_frequency": "agent.updates_per_step",
    "trained_agent": "train.warm_start",
}
"""qsweep's keys, by what RL Zoo, Stable-Baselines3 and CleanRL call them."""

WAYS_OUT = {
    ("sweep.metric", "string_type"): (
        "must be one metric's name. To weigh several, put their weighted sum into the "
        "environment's info, and name it in env.info_metrics and in sweep.metric."
    ),
    ("sweep.test_seeds", "too_short"): (
        "must list a seed, since the winner's score is measured on them. For the shortest test, "
        "which gives no verdict, set sweep.test_seeds: [200]."
    ),
}
"""The messages for problems whose remedy is not obvious, by key and pydantic's error type."""

MAX_PROBLEMS_SHOWN = 10
BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
RANGE_PROBLEMS = ("greater_than", "greater_than_equal", "less_than", "less_than_equal")


def allowed_values(field: FieldInfo) -> str:
    """A key's choices or range in words, or an empty string if it has neither."""
    bounds = [
        f"{words} {getattr(limit, bound)}"
        for bound, words in BOUNDS.items()
        for limit in field.metadata
        if getattr(limit, bound, None) is not None
    ]
    return ", ".join(choices_of(field)) or " and ".join(bounds)


def in_words(when: When) -> str:
    """A condition on a key, as a Markdown phrase such as "`train.device` is not `cpu`"."""
    values = sorted(when.value) if isinstance(when.value, frozenset) else [when.value]
    texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
    shown = " or ".join(f"`{text}`" for text in texts)
    verb = "is" if when.equals else "is not"
    return f"`{when.key}` {verb} {shown}"


def suggestion(key: str) -> str:
    """A hint to append to the error for a key that is misspelt, misplaced or another library's.

    The hint begins with a space, as in ` Did you mean ...?`. It is empty if there is none.
    """
    keys = [known for known, _ in all_fields()]
    section, _, name = key.rpartition(".")
    if equivalent := OTHER_NAMES.get(name.lower().replace("-", "_")):
        return f" Did you mean {equivalent}?"
    # Both of these map the last part of a key to the whole key.
    siblings = {
        known.rpartition(".")[2]: known for known in keys if known.rpartition(".")[0] == section
    }
    anywhere = {known.rpartition(".")[2]: known for known in reversed(keys)}
    for names, cutoff in ((anywhere | siblings, 1.0), (siblings, 0.6), (anywhere, 0.7)):
        if close := difflib.get_close_matches(name.lower(), names, n=1, cutoff=cutoff):
            return f" Did you mean {names[close[0]]}?"
    return f" The keys there are {', '.join(siblings)}." if siblings else ""


def refuse_other_tools_file(params: Mapping[str, Any], name: str) -> None:
    """Raise a `UserError` if the file `name` is a W&B sweep or RL Zoo's hyperparameters.

    Such a file would otherwise get a message for each of its keys, and none that helps.
    """
    if params.keys() >= {"method", "parameters"}:
        raise UserError(
            f"{name} is a W&B sweep file. In qsweep's params, its parameters go under sweep.space, "
            "its metric is sweep.metric and its method sweep.sampler. See docs/sweeps.md."
        )
    has_timesteps = any(
        isinstance(entry, dict) and "n_timesteps" in entry for entry in params.values()
    )
    if has_timesteps and params.keys().isdisjoint(fields_by_key()):
        raise UserError(
            f"{name} holds RL Zoo's hyperparameters, by environment. qsweep's params are for "
            "one, which env.id names. docs/rl-zoo.md has qsweep's key for each of RL Zoo's."
        )


def explain(error: ValidationError) -> str:
    """A message with one line for each of the first problems that pydantic found."""
    # pydantic also calls a list too short when all its items are bad, which would mislead.
    problems = [
        problem
        for problem in error.errors()
        if problem["type"] != "too_short" or not problem["input"]
    ]
    return "\n".join(_explain_one(problem) for problem in problems[:MAX_PROBLEMS_SHOWN])


def _explain_one(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden" and key in fields_by_key():
        return f"{key}: in a file, nest the key under its section. Dotted keys are for -S."
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        return f"{key} is not a params key.{suggestion(key)}"
    if remedy := WAYS_OUT.get((key, problem["type"])):
        return f"{key}: {repr(problem['input'])[:80]} {remedy}"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    field = fields_by_key().get(key)
    if problem["type"] == "model_type":
        message = "must be a section of keys"
    elif problem["type"] == "string_type" and isinstance(problem["input"], list | dict):
        message = "must be one name, and not several"
    elif problem["type"] == "string_type":
        message = "must be text: put it in quotes"
    elif problem["type"] == "tuple_type":
        message = "must be a list, such as [1, 2]"
    elif problem["type"] == "value_error" and isinstance(problem["input"], dict):
        if not message.endswith("?"):
            message += "."
        return f"{key}: {message}" if key else message
    elif problem["type"] in RANGE_PROBLEMS and field and allowed_values(field):
        message = f"must be {allowed_values(field)}"
    return f"{key}: {repr(problem['input'])[:80]} {message[0].lower()}{message[1:]}."
