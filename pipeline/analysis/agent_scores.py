"""One agent's scores, and how the training and the scoring of two agents differ."""

import json
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MAX_SCORES = 20_000
USERS_INPUTS = (
    "code ",
    "source ",
    "value ",
    "file ",
    "folder ",
    "path ",
    "link ",
    "log ",
    "possible input ",
    "the program's arguments",
    "variable ",
    "the environment variables",
    "unseen reads",
    "the calling process",
)
"""The prefixes of the keys that record the user's code and data.

Which of these a run has depends on its episodes, so only those that both have are compared.
"""


@dataclass
class AgentScores:
    """One agent's scores, with what is known of how it was trained and scored."""

    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """The final scores, by task and then by seed."""
    params: dict[str, Any] | None = None
    """The params by dotted key, without the seeds and the task. A score file has none."""
    choices: dict[str, Any] = field(default_factory=dict)
    """What `auto` has chosen for some of the params, as far as all its folders agree."""
    folders: list[tuple[str, Path]] = field(default_factory=list)
    """Each output folder, with its task."""
    conditions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The conditions that its folders were scored under, by task."""
    inputs: dict[str, dict[str, str]] = field(default_factory=dict)
    """The digests of the user's code and data that it was trained with, by task."""
    spaces: dict[str, Any] = field(default_factory=dict)
    """The policies' observation and action spaces by task, if a policy file is there."""
    baselines: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    """The scores of fixed policies on its episodes, by task, baseline and seed."""

    def complete_baselines(self, task: str) -> dict[str, dict[str, float]]:
        """The scores of the baselines that all its pooled folders have, by name and seed."""
        baselines = self.baselines.get(task, {}).items()
        return {
            name: scores for name, scores in baselines if scores.keys() == self.scores[task].keys()
        }


def differing_inputs(first: AgentScores, other: AgentScores) -> list[str]:
    """The code and data that both were trained with, in different versions."""
    first_inputs = dict(ChainMap(*first.inputs.values()))
    other_inputs = dict(ChainMap(*other.inputs.values()))
    shared = first_inputs.keys() & other_inputs.keys()
    return sorted(name for name in shared if first_inputs[name] != other_inputs[name])


def differing_conditions(first: AgentScores, other: AgentScores) -> dict[str, list[str]]:
    """Each way in which two agents were scored otherwise, in words and by task."""
    differences: dict[str, list[str]] = {}
    for task in sorted(first.conditions.keys() & other.conditions.keys()):
        first_values = first.conditions[task]
        other_values = other.conditions[task]
        # Scores without a record know only what the params say, which has no cap or package.
        are_recorded = "step_cap" in first_values and "step_cap" in other_values
        for key in first_values | other_values:
            is_known = are_recorded or key.startswith(("env.kwargs", "env.teams"))
            if key.startswith(USERS_INPUTS):
                is_known = key in first_values and key in other_values
            if is_known and first_values.get(key) != other_values.get(key):
                differences.setdefault(task, []).append(_in_words(key, first_values, other_values))
    return differences


def _in_words(key: str, *sides: Mapping[str, Any]) -> str:
    """Say how a condition differs between the sides.

    A digest would tell a reader nothing, so only what it stands for is named.
    """
    if key == "environment_code":
        return "another version of the environment's code"
    if key == "evaluate.reset_options_each":
        return f"other cases in {key}"
    if key.startswith((*USERS_INPUTS, "opponent.")):
        return f"another version of {key}"
    values = (json.dumps(side[key]) if key in side else "unset" for side in sides)
    return f"{key} {' against '.join(values)}"
