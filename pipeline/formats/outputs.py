"""Migrating what an output folder holds: policies, the train folder and a sweep's records."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from qsweep.pipeline.formats.params import upgrade_params, with_earlier_torso

Tensor = TypeVar("Tensor")

RENAMED_LAYERS = {
    "gru.of_input.": "gru.input.",
    "gru.of_memory.": "gru.recurrent.",
    "torso.pictures.": "torso.images.",
}
"""The new name of each layer renamed in version 4 of policies and version 5 of resume state."""


def upgrade_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same tensors under the current names of their layers."""
    pattern = re.compile("|".join(map(re.escape, RENAMED_LAYERS)))
    return {
        pattern.sub(lambda match: RENAMED_LAYERS[match[0]], name): tensor
        for name, tensor in weights.items()
    }


def upgrade_policy(description: dict[str, Any]) -> dict[str, Any]:
    """Fill in what an earlier version could not describe, with the value that it implied."""
    team_defaults = {"mask_name": "action_mask", "mask_dtype": "int8"}
    task_defaults: dict[str, Any] = {"only_flags": False}
    for name in ("parts", "standardised", "branches", "remembered", "table", "ordered_parts"):
        task_defaults[name] = []
    teams = {
        name: {
            **team_defaults,
            **team,
            "actions": _actions(team),
            "task": task_defaults | team["task"],
            "mask_layout": _mask_layout(team),
        }
        for name, team in description["teams"].items()
    }
    model = {"recurrent": "none", "history": 0, "ordered_actions": False, **description["model"]}
    return {"scales_rewards": False, **description, "model": model, "teams": teams}


def _mask_layout(team: Mapping[str, Any]) -> str:
    """The layout of a team's action mask, `parts` or `joint`.

    Before version 6, a mask that fitted both layouts was read by part.
    """
    if "mask_layout" in team:
        return team["mask_layout"]
    sizes = team.get("action_sizes")
    fits_both = isinstance(sizes, list) and len(sizes) > 1 and sum(sizes) == math.prod(sizes)
    return "parts" if team.get("mask_by_part") or fits_both else "joint"


def _actions(team: Mapping[str, Any]) -> Any:
    """The description of a team's actions.

    Before version 5, the space was a Discrete or a joint MultiDiscrete.
    """
    if "actions" in team:
        return team["actions"]
    sizes = team.get("action_sizes") or team["task"]["actions"]
    kind = "MultiDiscrete" if isinstance(sizes, list) else "Discrete"
    return {"space": {"kind": kind, "n": sizes, "start": team["first_action"]}}


def upgrade_train_folder(
    summary: dict[str, Any], params: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Upgrade a train folder's summary and params.

    The summary also gains what a reader must know of its version.
    """
    version = summary["format_version"]
    implied = {
        "qsweep_version": "0.1.0",  # Later releases name themselves.
        "env_steps": None,
        "logs": None,
        "choices": {},
        "has_provenance": version > 1,
        "has_identity": version > 2,
        # Version 1 knew neither stacks of images nor many channels that come last.
        "images": "THREE_AXES" if version == 1 else None,
    }
    return implied | summary, upgrade_params(params)


def upgrade_sweep_records(version: int, records: dict[str, Any], result: Path) -> dict[str, Any]:
    """Bring a sweep's trials up to today's params, and add the test's results to version 1.

    That version kept their scores in the result file alone, and did not keep their curves.

    Args:
        version: The format version of the records.
        records: The `content` of `records.json`.
        result: The sweep's `result.json`. The records stay as they are if it is missing.
    """
    if "novelty" not in records["params"]["agent"]:
        records = with_earlier_torso(records)
    if records.get("is_cut_short"):
        records = records | {"ending": "time"}
    if version > 1 or not result.is_file():
        return records
    outcome = json.loads(result.read_bytes())
    tested = []
    for side, number in (("start", 0), ("winner", outcome["winner"])):
        seeds = records["params"]["sweep"]["test_seeds"]
        scores = outcome[f"{side}_on_test_seeds"]
        results = [
            {"seed": seed, "status": "finished", "score": score, "curve": []}
            for seed, score in zip(seeds, scores["scores"], strict=True)
        ]
        tested.append(records["trials"][number] | {"seeds": results})
    return records | {"tested": tested}
