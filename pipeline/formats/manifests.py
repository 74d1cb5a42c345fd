"""The files that qsweep wrote in a folder that has no valid manifest, inferred from its records.

Such a folder is from before 0.6.0, was copied without its hidden files, or is written file by file,
as stage-inputs and a running sweep's tables are. A file that is not named here counts as the
user's, which is the safe way.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

Entries = dict[str, str | None]
"""Each file's name in the folder, with its digest if it is a policy."""

SCORES = ["metrics.json", "seeds.csv", "episodes.csv", "provenance.json"]
SWEEP_TABLES = ["records.json", "trials.csv"]
SWEEP_RESULTS = ["result.json", "report.html", "best.yaml", "study.db"]
BENCHMARK = ["report.html", "study.json", "scores.csv", "curves.csv", "table.md", "table.tex"]
BENCHMARK_FIGURES = ["learning-curves.pdf", "iqm.pdf", "profiles.pdf", "improvement.pdf"]


def implied_manifest(folder: Path) -> Entries:
    """The files that the folder's record vouches for, or none if it has no record of qsweep's."""
    kind = "evaluate" if folder.name.startswith("evaluate") else folder.name
    with suppress(LookupError, TypeError):
        if kind == "train":
            return _train_files(folder)
        if kind == "evaluate":
            return dict.fromkeys(_evaluate_files(folder))
        return dict.fromkeys(_other_files(folder))
    return {}


def _record(path: Path, *keys: str) -> dict[str, Any]:
    """The content of a JSON file if it has all these keys, and otherwise an empty dict.

    The keys tell qsweep's file from another program's file of the same name.
    """
    with suppress(OSError, ValueError):
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.keys() >= set(keys):
            return content
    return {}


def _train_files(folder: Path) -> Entries:
    summary = _record(folder / "summary.json", "format_version", "seeds")
    params = _record(folder / "params.json", "train")
    names = ["summary.json", "params.json", "curves.csv"]
    if summary["format_version"] > 2:
        names.append("identity.json")
    if dict(params["train"]).get("log_episodes"):
        names.append("episodes.csv")
    entries: Entries = dict.fromkeys(names)
    for run in summary["seeds"]:
        if run["status"] == "finished":
            entries[f"seed-{run['seed']}/policy.safetensors"] = run["policy_digest"]
    return entries


def _evaluate_files(folder: Path) -> list[str]:
    metrics = _record(folder / "metrics.json", "random_return", "diverged_seeds")
    if not metrics:
        return []
    scores = list(SCORES)
    others = ["learning-curve.csv", "learning-curve.png"]
    if "baselines" in metrics:
        scores.append("baselines.csv")
        others += ["baselines.png", "diagnosis.json", "report.html"]
    if "seeds_with_shortest_routes" in metrics:
        others.append("routes.csv")
    conditions = [f"{name}/{file}" for name in metrics.get("conditions", ()) for file in scores]
    return scores + others + conditions


def _winner_files(sweep: Path) -> list[str]:
    """The files of a sweep's winner, which has an output folder for each of the sweep's tasks."""
    files = []
    for train in (sweep / "winner").rglob("train"):
        files.append(train.with_name("params.yaml"))
        for stage in (train, train.with_name("evaluate")):
            files += [stage / name for name in implied_manifest(stage)]
    return [file.relative_to(sweep).as_posix() for file in files]


def _other_files(folder: Path) -> list[str]:
    """The files of a folder that is neither the train stage's nor the evaluate stage's."""
    if folder.name == "stage-inputs":
        return [path.name for path in folder.glob("*.json") if _record(path, "params", "stage")]
    if _record(folder / "environment.json", "format_version", "random_policy"):
        return ["environment.json"]
    if index := _record(folder / "index.json", "videos"):
        return [*map(str, index["videos"]), "index.json", "provenance.json"]
    if _record(folder / "result.json", "verdict", "winner", "cheapest"):
        return [*SWEEP_TABLES, *SWEEP_RESULTS, "cheapest.yaml", *_winner_files(folder)]
    if _record(folder / "result.json", "verdict", "winner"):
        return SWEEP_TABLES + SWEEP_RESULTS
    if _record(folder / "records.json", "format_version", "content"):
        return SWEEP_TABLES
    if _record(folder / "study.json", "format_version", "cells"):
        return BENCHMARK + BENCHMARK_FIGURES
    return []
