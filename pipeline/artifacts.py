"""The names and formats of the files under `--out`, and the lock that gives them one writer."""

import csv
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from qsweep.errors import UserError
from qsweep.pipeline.files import (
    digest,
    remove_partial_files,
    state_folder,
    write_bytes,
    write_csv,
    write_json,
)
from qsweep.version import VERSION

Folder = str | os.PathLike[str]
Row = dict[str, float]

TRAIN_FORMAT_VERSION = 2
CURVE_COLUMNS = "seed step episodes updates return length loss max_q epsilon".split()  # noqa: SIM905


class Outputs:
    """The paths in one output folder."""

    def __init__(self, root: Folder) -> None:
        self.root = root = Path(root)
        self.environment = root / "environment"
        self.environment_record = self.environment / "environment.json"
        self.fingerprint = self.environment / "fingerprint.json"

        self.train = root / "train"
        self.summary = self.train / "summary.json"
        self.params = self.train / "params.json"
        self.curves = self.train / "curves.csv"
        self.training_episodes = self.train / "episodes.csv"

        self.evaluate = root / "evaluate"
        self.metrics = self.evaluate / "metrics.json"
        self.seed_scores = self.evaluate / "seeds.csv"
        self.episode_scores = self.evaluate / "episodes.csv"
        self.routes = self.evaluate / "routes.csv"
        self.learning_curve = self.evaluate / "learning-curve.csv"
        self.learning_curve_plot = self.evaluate / "learning-curve.png"

        self.rollouts = root / "rollouts"
        self.video_index = self.rollouts / "index.json"

        self.sweep = root / "sweep"
        self.sweep_result = self.sweep / "result.json"
        self.sweep_report = self.sweep / "report.html"
        self.best_params = self.sweep / "best.yaml"
        self.study = self.sweep / "study.db"
        self.trials = self.sweep / "trials.csv"
        self.sweep_records = self.sweep / "records.json"
        self.sweep_files = (
            *(self.sweep_result, self.sweep_report, self.best_params),
            *(self.study, self.trials, self.sweep_records),
        )

        # DVC deletes a stage's outputs before it runs, so what must outlive that is kept apart.
        self.results = root / ".qsweep" / "results"
        self.resume = root / ".qsweep" / "resume"
        self.known_sweeps = root / ".qsweep" / "sweeps"

    def policy(self, seed: int) -> Path:
        return self.train / f"seed-{seed}" / "policy.safetensors"

    def video(self, seed: int, team: str | None, episode: int, suffix: str) -> Path:
        whose = f"seed-{seed}-{team}" if team else f"seed-{seed}"
        return self.rollouts / f"{whose}-episode-{episode}.{suffix}"

    def videos(self) -> list[Path]:
        return list(self.rollouts.glob("seed-*-episode-*"))

    @contextmanager
    def claim(self, folder: Path) -> Iterator[None]:
        """Lock the output folder, and clear `folder` of what a killed writer left in it."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            path = state_folder(self.root).resolve() / "lock"
            lock = FileLock(path, blocking=False, is_singleton=True)
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another run is writing to {self.root}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise UserError(f"{self.root} cannot be the output folder: {error.strerror}.") from None
        try:
            remove_partial_files(folder)
            yield
        finally:
            lock.release()


class SeedRecord(Protocol):
    """What the train folder holds of one seed's run."""

    status: Any
    step: int
    policy: bytes | None
    curve: list[Row]
    episodes: list[Row]
    not_portable: list[str]
    machines: list[str]


def write_training(
    outputs: Outputs, params: Mapping[str, Any], by_seed: Mapping[int, SeedRecord]
) -> None:
    # The summary goes first and comes back last, so that it never vouches for a mixture of runs.
    outputs.summary.unlink(missing_ok=True)
    for stale in outputs.train.glob("seed-*"):
        shutil.rmtree(stale)
    outputs.training_episodes.unlink(missing_ok=True)
    seeds = []
    for seed, record in by_seed.items():
        seeds.append({"seed": seed, "status": record.status, "step": record.step})
        if record.policy:
            write_bytes(outputs.policy(seed), record.policy)
            seeds[-1]["policy_digest"] = digest(record.policy)
    records = by_seed.values()
    _write_rows(outputs.curves, CURVE_COLUMNS, [row for one in records for row in one.curve])
    if params["train"]["log_episodes"]:
        rows = [{"seed": seed, **row} for seed, one in by_seed.items() for row in one.episodes]
        _write_rows(outputs.training_episodes, ["seed"], rows)
    write_json(outputs.params, params)

    reasons = dict.fromkeys(reason for one in records for reason in one.not_portable)
    machines = dict.fromkeys(machine for one in records for machine in one.machines)
    summary = {
        "format_version": TRAIN_FORMAT_VERSION,
        "qsweep_version": VERSION,
        "params_digest": digest(params),
        "portable": not reasons,
        **({"reason": "; ".join(reasons), "machine": "; ".join(machines)} if reasons else {}),
        "seeds": seeds,
    }
    write_json(outputs.summary, summary)


def _write_rows(path: Path, first_columns: Sequence[str], rows: Sequence[Row]) -> None:
    columns = dict.fromkeys([*first_columns, *(name for row in rows for name in row)])
    write_csv(path, list(columns), rows)


@dataclass(frozen=True)
class TrainingRecord:
    """What a train folder says about itself."""

    params: dict[str, Any]
    seeds: dict[int, dict[str, Any]]
    """Each seed's `status` and last `step`."""
    qsweep_version: str
    machine: str | None
    """The kind of machine that trained it, if its bits depend on that."""


def read_training(outputs: Outputs) -> TrainingRecord:
    folder = outputs.train
    try:
        summary = json.loads(outputs.summary.read_bytes())
        if summary["format_version"] > TRAIN_FORMAT_VERSION:
            raise UserError(f"{folder} has a newer format version than this qsweep reads.")
        stored = json.loads(outputs.params.read_bytes())
        params = stored | {name: dict(stored[name]) for name in ("env", "model", "agent", "train")}
        seeds = {
            entry["seed"]: {"status": entry["status"], "step": entry["step"]}
            for entry in summary["seeds"]
        }
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{folder} holds no finished training. Run `qsweep train` first.") from None
    except UserError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"summary.json or params.json in {folder} is damaged: {error!r}") from None
    # Only qsweep 0.1.0 wrote version 1, which names neither itself nor a machine.
    version = summary.get("qsweep_version", "0.1.0")
    return TrainingRecord(params, seeds, version, summary.get("machine"))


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
