"""Which files in an output folder qsweep wrote, and so may replace. Each folder's record tells."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.artifacts import Outputs, read_training
from qsweep.pipeline.files import digest
from qsweep.pipeline.provenance import FILE_NAME

BENCHMARK_FIGURES = ("learning-curves", "iqm", "profiles", "improvement")


def _record(path: Path, *keys: str) -> dict[str, Any]:
    """The content of a JSON file that has these keys, or nothing. Others use such names too."""
    with suppress(OSError, ValueError):
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.keys() >= set(keys):
            return content
    return {}


def environment_files(outputs: Outputs) -> list[Path]:
    is_ours = _record(outputs.environment_record, "format_version", "random_policy")
    return [outputs.environment_record] if is_ours else []


def stage_input_files(outputs: Outputs) -> list[Path]:
    return [
        path for path in outputs.stage_inputs.glob("*.json") if _record(path, "params", "stage")
    ]


def train_files(outputs: Outputs) -> list[Path]:
    """A policy that someone has put in the place of ours is theirs."""
    with suppress(UserError):
        record = read_training(outputs)
        files = [outputs.summary, outputs.params, outputs.curves]
        files += [outputs.identity] * bool(record.identity)
        files += [outputs.training_episodes] * bool(record.params["train"].get("log_episodes"))
        return files + [
            path
            for seed, recorded in record.policies.items()
            if (path := outputs.policy(seed)).is_file() and digest(path.read_bytes()) == recorded
        ]
    return []


def evaluate_files(outputs: Outputs) -> list[Path]:
    if not (metrics := _record(outputs.metrics, "random_return", "diverged_seeds")):
        return []
    names = ["metrics.json", "seeds.csv", "episodes.csv", FILE_NAME]
    names += ["baselines.csv"] * ("baselines" in metrics)
    # The record may have come from anyone, so its conditions cannot name other places.
    conditions = [
        path for path in outputs.evaluate.iterdir() if path.name in metrics.get("conditions", ())
    ]
    files = [folder / name for folder in (outputs.evaluate, *conditions) for name in names]
    files += [outputs.learning_curve, outputs.learning_curve_plot]
    files += [outputs.baseline_plot, outputs.diagnosis, outputs.report] * ("baselines" in metrics)
    return files + [outputs.routes] * ("seeds_with_shortest_routes" in metrics)


def rollout_files(outputs: Outputs) -> list[Path]:
    """Those that the index lists. It may have come from anyone, so it cannot name other places."""
    videos = _record(outputs.video_index, "videos").get("videos")
    listed = [*videos, outputs.video_index.name, FILE_NAME] if isinstance(videos, list) else []
    return [path for path in outputs.rollouts.glob("*") if path.name in listed]


def sweep_files(outputs: Outputs) -> list[Path]:
    """A sweep that is under way has written only its tables."""
    if _record(outputs.sweep_result, "verdict", "winner"):
        return list(outputs.sweep_files)
    is_ours = _record(outputs.sweep_records, "format_version", "content")
    return [outputs.sweep_records, outputs.trials] if is_ours else []


def benchmark_files(outputs: Outputs) -> list[Path]:
    is_ours = _record(outputs.study_record, "format_version", "cells")
    return [*outputs.benchmark_files, *map(outputs.figure, BENCHMARK_FIGURES)] if is_ours else []


def comparison_files(record: Path) -> list[Path]:
    pictures = _record(record, "agents", "pictures").get("pictures")
    if not isinstance(pictures, list):
        return []
    return [record, *(path for path in record.parent.glob("*.png") if path.name in pictures)]
