"""Writing the runs of `train` into the train folder, and reading them back."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qsweep.errors import UserError
from qsweep.files import digest, write_bytes, write_csv, write_json
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.formats.outputs import upgrade_train_folder
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.run_record import Row, RunRecord
from qsweep.version import VERSION

CURVE_COLUMNS = "seed step episodes updates return length loss max_q epsilon".split()  # noqa: SIM905


def write_training(
    outputs: Outputs,
    params: Mapping[str, Any],
    identity: Mapping[str, Any],
    records: Sequence[RunRecord],
    **more_summary: Any,
) -> None:
    """Write the policies, the curves and the JSON records of a training.

    Args:
        params: The training params, by section.
        identity: What `TrainingSummary.identity` is read back from.
        more_summary: Further entries for summary.json.
    """
    seeds: list[dict[str, Any]] = []
    for record in records:
        seed = record.seed
        seeds.append({"seed": seed, "status": record.status, "step": record.step})
        if record.was_stopped:
            seeds[-1]["stopped_by_callback"] = True
        if record.has_drifted:
            seeds[-1]["has_drifted"] = True
        if record.policy:
            write_bytes(outputs.policy(seed), record.policy)
            seeds[-1]["policy_digest"] = digest(record.policy)
    _write_rows(outputs.curves, CURVE_COLUMNS, [row for record in records for row in record.curve])
    if params["train"]["log_episodes"]:
        rows = [{"seed": record.seed, **row} for record in records for row in record.episodes]
        _write_rows(outputs.training_episodes, ["seed"], rows)
    write_json(outputs.params, params)
    write_json(outputs.identity, identity)

    reasons = dict.fromkeys(reason for record in records for reason in record.not_portable)
    machines = dict.fromkeys(machine for record in records for machine in record.machines)
    cuda = records[0].cuda
    summary = {
        "format_version": VERSIONS["train folder"],
        "qsweep_version": VERSION,
        "params_digest": digest(params),
        "gradients_by": records[0].gradients_by,
        "portable": not reasons,
    }
    if reasons:
        summary["reason"] = "; ".join(reasons)
        summary["machine"] = "; ".join(machines)
    if cuda:
        summary["cuda"] = cuda
    summary.update(more_summary)
    summary["seeds"] = seeds
    write_json(outputs.summary, summary)


def _write_rows(path: Path, first_columns: Sequence[str], rows: Sequence[Row]) -> None:
    columns = dict.fromkeys([*first_columns, *(name for row in rows for name in row)])
    write_csv(path, list(columns), rows)


@dataclass(frozen=True)
class TrainingSummary:
    """What a train folder says about itself."""

    params: dict[str, Any]
    params_digest: str
    seeds: dict[int, dict[str, Any]]
    """Each seed's entry in the summary. `read_runs` gives the whole record of each."""
    policies: dict[int, str]
    """The digest of each finished seed's policy."""
    qsweep_version: str
    machine: str | None
    """The kind of machine that trained it, if its bits depend on that."""
    device: str
    identity: dict[str, Any]
    """The runs' `fingerprint`, `reads` and `witness`, if its version recorded those."""
    has_provenance: bool
    """Whether the scores of its version record which policies earned them."""
    images: str | None
    """The rule by which its version recognised images, if that is not today's."""
    choices: dict[str, Any]
    """What was chosen for the keys that were left to `auto`, by dotted key."""
    env_steps: dict[str, int] | None
    """The environment steps by purpose, and their `total`, if its version counted them."""
    logs: dict[str, float] | None
    """The `steps`, `episodes`, `return` and `length` of `train.logs`."""


def read_training(outputs: Outputs) -> TrainingSummary:
    """Read a train folder's JSON records, upgraded to the present format.

    Raises:
        UserError: The folder holds no finished training, or is damaged.
    """
    folder = outputs.train
    try:
        summary = json.loads(outputs.summary.read_bytes())
        check_version("train folder", summary["format_version"], folder)
        stored = json.loads(outputs.params.read_bytes())
        stored |= {name: dict(stored[name]) for name in ("env", "model", "agent", "train")}
        summary, params = upgrade_train_folder(summary, stored)
        seeds = {int(entry["seed"]): dict(entry) for entry in summary["seeds"]}
        finished = [entry for entry in summary["seeds"] if entry["status"] == "finished"]
        policies = {int(entry["seed"]): entry["policy_digest"] for entry in finished}
        identity = (
            dict(json.loads(outputs.identity.read_bytes())) if summary["has_identity"] else {}
        )
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(
            f"{folder} holds no finished training. First run `qsweep train`, with the same --out."
        ) from None
    except UserError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"A JSON file in {folder} is damaged: {error!r}") from None
    return TrainingSummary(
        params=params,
        params_digest=digest(stored),
        seeds=seeds,
        policies=policies,
        qsweep_version=summary["qsweep_version"],
        machine=summary.get("machine"),
        device="cuda" if "cuda" in summary else "cpu",
        identity=identity,
        has_provenance=summary["has_provenance"],
        images=summary["images"],
        choices=summary["choices"],
        env_steps=summary["env_steps"],
        logs=summary["logs"],
    )


def read_runs(outputs: Outputs) -> list[RunRecord]:
    """The record of each seed, as far as the train folder keeps it."""
    rows = read_curves(outputs.curves)
    records = []
    for seed, entry in read_training(outputs).seeds.items():
        path = outputs.policy(seed)
        has_policy = entry["status"] == "finished" and path.is_file()
        record = RunRecord(
            seed=seed,
            status=entry["status"],
            step=entry["step"],
            policy=path.read_bytes() if has_policy else None,
            curve=[row for row in rows if row.get("seed") == float(seed)],
            was_stopped="stopped_by_callback" in entry,
            has_drifted="has_drifted" in entry,
        )
        records.append(record)
    return records


def read_curves(path: Path) -> list[Row]:
    """The rows of a curves.csv, each without the cells that were not measured."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return [
                {name: float(cell) for name, cell in row.items() if cell}
                for row in csv.DictReader(file)
            ]
    except (OSError, ValueError, TypeError, csv.Error) as error:
        raise UserError(f"Could not read the learning curves in {path}: {error}.") from error
