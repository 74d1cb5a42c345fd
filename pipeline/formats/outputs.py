"""Migrating what an output folder holds: policies, the train folder and a sweep's records."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from qsweep.pipeline.formats.params import upgrade_params

Tensor = TypeVar("Tensor")

RENAMED_LAYERS = {
    "gru.of_input.": "gru.input.",
    "gru.of_memory.": "gru.recurrent.",
    "torso.pictures.": "torso.images.",
}
"""In version 4 of policies and version 5 of resume state."""


def upgrade_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    pattern = re.compile("|".join(map(re.escape, RENAMED_LAYERS)))
    return {pattern.sub(lambda old: RENAMED_LAYERS[old[0]], n): x for n, x in weights.items()}


def upgrade_policy(description: dict[str, Any]) -> dict[str, Any]:
    """Fill in what an earlier version could not describe, with the value that it implied."""
    team = {"mask_name": "action_mask", "mask_dtype": "int8"}
    task: dict[str, Any] = {"parts": [], "standardised": [], "branches": []}
    teams = {
        name: {**team, **about, "actions": _actions(about), "task": task | about["task"]}
        | {"mask_layout": _mask_layout(about)}
        for name, about in description["teams"].items()
    }
    model = {"recurrent": "none", **description["model"]}
    return {"scales_rewards": False, **description, "model": model, "teams": teams}


def _mask_layout(team: Mapping[str, Any]) -> str:
    """Before version 6, a mask that fitted both layouts was read by part."""
    if "mask_layout" in team:
        return team["mask_layout"]
    sizes = team.get("action_sizes")
    fits_both = isinstance(sizes, list) and len(sizes) > 1 and sum(sizes) == math.prod(sizes)
    return "parts" if team.get("mask_by_part") or fits_both else "joint"


def _actions(team: Mapping[str, Any]) -> Any:
    """Before version 5, the space was a Discrete or a joint MultiDiscrete."""
    if "actions" in team:
        return team["actions"]
    sizes = team.get("action_sizes") or team["task"]["actions"]
    kind = "MultiDiscrete" if isinstance(sizes, list) else "Discrete"
    return {"space": {"kind": kind, "n": sizes, "start": team["first_action"]}}


def upgrade_train_folder(
    summary: dict[str, Any], params: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its summary and params. The summary also gains what a reader must know of its version."""
    version = summary["format_version"]
    implied = {
        "qsweep_version": "0.1.0",  # Later releases name themselves.
        "env_steps": None,
        "logs": None,
        "has_provenance": version > 1,
        "has_identity": version > 2,
        # Version 1 knew neither stacks of images nor many channels that come last.
        "images": "THREE_AXES" if version == 1 else None,
    }
    return implied | summary, upgrade_params(params)


def upgrade_sweep_records(version: int, records: dict[str, Any], result: Path) -> dict[str, Any]:
    """Version 1 kept the test seeds' scores in its `result` file alone, and not their curves."""
    if version > 1 or not result.is_file():
        return records
    found, tested = json.loads(result.read_bytes()), []
    for side, number in (("start", 0), ("winner", found["winner"])):
        seeds, scores = records["params"]["sweep"]["test_seeds"], found[f"{side}_on_test_seeds"]
        results = [
            {"seed": seed, "status": "finished", "score": score, "curve": []}
            for seed, score in zip(seeds, scores["scores"], strict=True)
        ]
        tested.append(records["trials"][number] | {"seeds": results})
    return records | {"tested": tested}
