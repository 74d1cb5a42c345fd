"""A refusal of the params that names each key, its value and what is allowed."""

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
"""Our keys, by what RL Zoo, Stable-Baselines3 and CleanRL call them."""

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
"""By key and kind of problem, the messages for those whose remedy is not plain."""

MAX_PROBLEMS_SHOWN = 10
BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
RANGE_PROBLEMS = ("greater_than", "greater_than_equal", "less_than", "less_than_equal")


def allowed_values(field: FieldInfo) -> str:
    """The range or the choices in words, or nothing."""
    bounds = [
        f"{words} {getattr(limit, bound)}"
        for bound, words in BOUNDS.items()
        for limit in field.metadata
        if getattr(limit, bound, None) is not None
    ]
    return ", ".join(choices_of(field)) or " and ".join(bounds)


def in_words(when: When) -> str:
    values = sorted(when.value) if isinstance(when.value, frozenset) else [when.value]
    shown = " or ".join(f"`{x if isinstance(x, str) else json.dumps(x)}`" for x in values)
    return f"`{when.key}` is {'' if when.equals else 'not '}{shown}"


def suggestion(key: str) -> str:
    """` Did you mean ...?`, for a key that is misspelt, misplaced or another library's."""
    keys = [known for known, _ in all_fields()]
    section, _, name = key.rpartition(".")
    if ours := OTHER_NAMES.get(name.lower().replace("-", "_")):
        return f" Did you mean {ours}?"
    beside = {
        known.rpartition(".")[2]: known for known in keys if known.rpartition(".")[0] == section
    }
    anywhere = {known.rpartition(".")[2]: known for known in reversed(keys)}
    for names, cutoff in ((anywhere | beside, 1.0), (beside, 0.6), (anywhere, 0.7)):
        if close := difflib.get_close_matches(name.lower(), names, n=1, cutoff=cutoff):
            return f" Did you mean {names[close[0]]}?"
    return f" The keys there are {', '.join(beside)}." if beside else ""


def refuse_other_tools_file(params: Mapping[str, Any], name: str) -> None:
    """Such a file would get a message for each of its keys, and none that helps."""
    if params.keys() >= {"method", "parameters"}:
        raise UserError(
            f"{name} is a W&B sweep file. In qsweep's params, its parameters go under sweep.space, "
            "its metric is sweep.metric and its method sweep.sampler. See docs/sweeps.md."
        )
    has_timesteps = any(isinstance(one, dict) and "n_timesteps" in one for one in params.values())
    if has_timesteps and params.keys().isdisjoint(fields_by_key()):
        raise UserError(
            f"{name} holds RL Zoo's hyperparameters, by environment. qsweep's params are for "
            "one, which env.id names. docs/rl-zoo.md has qsweep's key for each of RL Zoo's."
        )


def explain(error: ValidationError) -> str:
    # pydantic also calls a list too short when all its items are bad, which would mislead.
    problems = [p for p in error.errors() if p["type"] != "too_short" or not p["input"]]
    return "\n".join(_explain_one(problem) for problem in problems[:MAX_PROBLEMS_SHOWN])


def _explain_one(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden" and key in fields_by_key():
        return f"{key}: in a file, nest the key under its section. Dotted keys are for -S."
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        return f"{key} is not a params key.{suggestion(key)}"
    if way_out := WAYS_OUT.get((key, problem["type"])):
        return f"{key}: {repr(problem['input'])[:80]} {way_out}"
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
        message += "" if message.endswith("?") else "."
        return f"{key}: {message}" if key else message
    elif problem["type"] in RANGE_PROBLEMS and field and allowed_values(field):
        message = f"must be {allowed_values(field)}"
    return f"{key}: {repr(problem['input'])[:80]} {message[0].lower()}{message[1:]}."
