"""`qsweep runs`: one table of the runs, trials and benchmark cells that were tried here."""

import json
import statistics
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.keys import traits_of
from qsweep.pipeline.config.write import aligned, label
from qsweep.pipeline.outputs.history import differing_keys, held_in, remembered
from qsweep.pipeline.outputs.paths import Outputs

if TYPE_CHECKING:
    import pandas

RECORDS = ("train/summary.json", "sweep/records.json", "benchmark/study.json")
SEARCHED_DEPTH = 2
"""How far down to look for folders that the history does not name, as after `dvc pull`."""


@dataclass(frozen=True)
class Runs:
    """What `runs` found."""

    rows: list[dict[str, Any]]
    """A row for each run, trial or benchmark cell, oldest first.

    The keys are date, kind, name, metric, score, seeds, folder, experiment and params. `params` has
    those that differ between rows. `folder` is None once other results have replaced these there,
    and `experiment` is the name of a DVC experiment.
    """

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows as a data frame, with a column for each param that differs."""
        import pandas

        rows = [
            {k: v for k, v in row.items() if k != "params"} | row["params"] for row in self.rows
        ]
        return pandas.DataFrame(rows)

    def __str__(self) -> str:
        if not self.rows:
            return "Nothing has been tried here yet. Start with `dvc repro` or `qsweep run`."
        usual = _usual_params(self.rows)
        lines = [["Date", "Name", "Score", "Seeds", "Where", "Params that differ"]]
        lines += [_cells(row, usual) for row in self.rows]
        table = aligned(lines)
        if not usual:
            return table
        return f"{table}\n\nUnless a row says otherwise: {_in_words(usual)}"


def _cells(row: dict[str, Any], usual: dict[str, Any]) -> list[str]:
    """One line of the printed table, which leaves out the params that have their usual value."""
    score = "" if row["score"] is None else format_score(row["score"])
    unusual = {key: value for key, value in row["params"].items() if usual.get(key, ...) != value}
    where = f"dvc exp {row['experiment']}" if row["experiment"] else row["folder"]
    return [
        f"{datetime.fromisoformat(row['date']):%Y-%m-%d %H:%M}",
        f"run {row['name']}" if row["kind"] == "run" else row["name"],
        score if row["metric"] == "return" else f"{score} ({row['metric']})",
        str(row["seeds"]),
        where or "replaced",
        _in_words(unusual),
    ]


def _usual_params(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Each key's most common value, or the first row's if there are several such."""
    keys = dict.fromkeys(key for row in rows for key in row["params"])
    by_key = {key: [row["params"][key] for row in rows if key in row["params"]] for key in keys}
    return {
        key: json.loads(statistics.mode(map(json.dumps, values))) for key, values in by_key.items()
    }


def _in_words(params: dict[str, Any]) -> str:
    return " ".join(f"{key.removeprefix('agent.')}={label(value)}" for key, value in params.items())


def runs() -> Runs:
    """List what has been tried in the current folder's project, with the params that differ."""
    known = list(remembered())
    folders = {Path(attempt.folder) for attempt in known}
    for depth in range(SEARCHED_DEPTH + 1):
        records = (path for record in RECORDS for path in Path().glob("*/" * depth + record))
        folders |= {path.parents[1] for path in records}
    on_disk = {
        (attempt.key, attempt.name, attempt.folder): attempt
        for folder in sorted(folders)
        for attempt in held_in(Outputs(folder))
    }
    kept = {
        (attempt.key, attempt.name, attempt.score): attempt
        for folder in sorted(folders)
        for copy in sorted(Outputs(folder).kept_sweeps.glob("*"))
        for attempt in held_in(Outputs(copy))
    }
    in_history = {(attempt.key, attempt.name, attempt.folder) for attempt in known}
    attempts = [*known, *(attempt for place, attempt in on_disk.items() if place not in in_history)]
    attempts.sort(key=lambda attempt: datetime.fromisoformat(attempt.date))
    keys = differing_keys([attempt.params for attempt in attempts])
    rows = []
    for attempt in attempts:
        current = on_disk.get((attempt.key, attempt.name, attempt.folder))
        current = current or kept.get((attempt.key, attempt.name, attempt.score))
        params = {
            key: attempt.params.get(key)
            for key in keys
            if key in attempt.params or not traits_of(key).read_when
        }
        row = attempt.model_dump(include={"date", "kind", "name", "metric", "score", "seeds"})
        if current and current.score is not None:
            row["score"] = current.score
        row["folder"] = current.folder if current else None
        row["experiment"] = attempt.experiment
        row["params"] = params
        rows.append(row)
    return Runs(rows)
