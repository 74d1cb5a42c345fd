"""What has been tried in a project, which outlasts the output folders that later runs reuse."""

import csv
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter

from qsweep.errors import QsweepError
from qsweep.files import digest, project_root, state_folder, write_json
from qsweep.pipeline.config.keys import params_in_force, traits_of
from qsweep.pipeline.config.load import stored_config, with_values
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.provenance import read_provenance
from qsweep.pipeline.outputs.train_folder import read_training

DAMAGE = (OSError, ValueError, LookupError, TypeError)
"""The errors that reading a missing or damaged record may raise."""


class HistoryEntry(BaseModel):
    """A run, a sweep's trial or a benchmark's cell."""

    kind: Literal["run", "trial", "cell"]
    name: str
    params: dict[str, Any]
    """The training params that have an effect, by dotted key."""
    metric: str = "return"
    score: float | None
    """The IQM over its seeds, if it has been scored."""
    seeds: int
    date: str
    folder: str
    experiment: str | None = None
    """The DVC experiment that it ran in."""
    key: str
    """A digest that stands for all that the run, the sweep or the benchmark depends on."""


Reader = Callable[[Outputs], Iterator[HistoryEntry]]


def _entry(
    outputs: Outputs, record: Path, params: Mapping[str, Any], **fields: Any
) -> HistoryEntry:
    """An entry for an output folder, dated by when the file `record` was last written."""
    folder = outputs.root.absolute()
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    return HistoryEntry(
        params={key: value for key, value in params.items() if key != "train.seeds"},
        date=datetime.fromtimestamp(record.stat().st_mtime).astimezone().isoformat(),
        folder=folder.as_posix(),
        **fields,
    )


def run_in(outputs: Outputs) -> Iterator[HistoryEntry]:
    """Yield the entry of the training in an output folder."""
    record = read_training(outputs)
    provenance = read_provenance(outputs.evaluate)
    if provenance:
        is_scored = provenance.is_of(outputs)
    else:
        is_scored = outputs.metrics.exists() and not record.has_provenance
    yield _entry(
        outputs,
        outputs.summary,
        params_in_force(stored_config(record.params)),
        kind="run",
        name=digest(record.params)[:4],
        score=json.loads(outputs.metrics.read_bytes())["return"]["iqm"] if is_scored else None,
        seeds=len(record.seeds),
        key=digest([record.params_digest, record.policies]),
    )


def trials_in(outputs: Outputs) -> Iterator[HistoryEntry]:
    """Yield an entry for each trial that has seeds, of the sweep in an output folder."""
    records = json.loads(outputs.sweep_records.read_bytes())["content"]
    start = stored_config(records["params"])
    sweep = records.get("name", "")
    tasks = {"env.id": ", ".join(start.sweep.tasks)} if start.sweep.tasks else {}
    with outputs.trials.open(newline="", encoding="utf-8-sig") as file:
        values = {int(row["number"]): row["value"].lstrip("'") for row in csv.DictReader(file)}
    for trial in records["trials"]:
        if not trial["seeds"]:
            continue
        params = params_in_force(with_values(start, trial["point"])) | tasks
        value = values[trial["number"]]
        yield _entry(
            outputs,
            outputs.sweep_records,
            params,
            kind="trial",
            name=f"trial {trial['number']} of sweep {sweep}".strip(),
            metric=start.sweep.scored_as,
            score=float(value) if value else None,
            seeds=len(trial["seeds"]),
            key=digest([sweep or records["params"], records["trials"][0]["seeds"][:1]]),
        )


def cells_in(outputs: Outputs) -> Iterator[HistoryEntry]:
    """Yield an entry for each cell of the benchmark in an output folder."""
    cells = json.loads(outputs.benchmark_record.read_bytes())["cells"]
    for cell in cells:
        yield _entry(
            outputs,
            outputs.benchmark_record,
            params_in_force(stored_config(cell["params"])),
            kind="cell",
            name=f"{cell['agent']} on {cell['task']}",
            score=cell["iqm"]["value"] if cell["iqm"] else None,
            seeds=len(cell["params"]["train"]["seeds"]),
            key=digest(cells),
        )


def held_in(outputs: Outputs) -> Iterator[HistoryEntry]:
    """Yield the entries of all that the folder holds now, whichever version wrote it."""
    for read in (run_in, trials_in, cells_in):
        with suppress(*DAMAGE):
            yield from read(outputs)


READERS: dict[str, Reader] = {"train": run_in, "sweep": trials_in, "benchmark": cells_in}


def remember(outputs: Outputs, command: str) -> None:
    """Add what a command has written to the history. A read-only project only lacks that entry."""
    with suppress(QsweepError, OSError):
        entries = list(READERS[command](outputs))
        for entry in entries:
            entry.experiment = os.environ.get("DVC_EXP_NAME")
        name = digest([entries[0].key, entries[0].folder, entries[0].experiment])
        stored = [entry.model_dump() for entry in entries]
        write_json(
            state_folder(project_root()) / "history" / f"{name}.json",
            {"format_version": VERSIONS["history"], "attempts": stored},
        )


def remembered() -> Iterator[HistoryEntry]:
    """Yield every entry in the project's history, skipping damaged files."""
    for file in sorted(project_root().glob(".qsweep/history/[!.]*.json")):
        with suppress(*DAMAGE):
            stored = json.loads(file.read_bytes())
            check_version("history", stored["format_version"], file)
            yield from TypeAdapter(list[HistoryEntry]).validate_python(stored["attempts"])


def differing_keys(params: list[dict[str, Any]]) -> list[str]:
    """The keys in which these sets of params differ.

    A key that is read only under some condition does not differ merely by being absent, since that
    follows from another key that differs.
    """

    def differs(key: str) -> bool:
        if len({repr(values[key]) for values in params if key in values}) > 1:
            return True
        return not traits_of(key).read_when and not all(key in values for values in params)

    keys = dict.fromkeys(key for values in params for key in values)
    return [key for key in keys if differs(key)]
