"""The names and formats of the files under `--out`, and the lock that gives them one writer."""

import csv
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.files import (
    PARTIAL_PREFIX,
    digest,
    move_into,
    refuse_to_overwrite,
    remove_partial_files,
    state_folder,
    write_bytes,
    write_csv,
    write_json,
)
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.formats.outputs import upgrade_train_folder
from qsweep.version import VERSION

Folder = str | os.PathLike[str]
Row = dict[str, float]

EXPORT_MARK = "qsweep policy "
"""In an ONNX export, the digest of its policy file follows this."""
CURVE_COLUMNS = "seed step episodes updates return length loss max_q epsilon".split()  # noqa: SIM905


class Outputs:
    """The paths in one output folder.

    Scores and videos with other `env` params than training's have a `tag`, and the scores under one
    of `evaluate.conditions` have its name.
    """

    def __init__(self, root: Folder, tag: str | None = None, condition: str = "") -> None:
        self.root = root = Path(root)
        self.tag, suffix = tag, f"-{tag}" if tag else ""
        self.environment = root / "environment"
        self.environment_record = self.environment / "environment.json"
        self.stage_inputs = root / "stage-inputs"

        self.train = root / "train"
        self.summary = self.train / "summary.json"
        self.params = self.train / "params.json"
        self.identity = self.train / "identity.json"
        self.curves = self.train / "curves.csv"
        self.training_episodes = self.train / "episodes.csv"

        self.evaluate = root / f"evaluate{suffix}" / condition
        self.metrics = self.evaluate / "metrics.json"
        self.seed_scores = self.evaluate / "seeds.csv"
        self.episode_scores = self.evaluate / "episodes.csv"
        self.baseline_scores = self.evaluate / "baselines.csv"
        self.baseline_plot = self.evaluate / "baselines.png"
        self.diagnosis = self.evaluate / "diagnosis.json"
        self.report = self.evaluate / "report.html"
        self.routes = self.evaluate / "routes.csv"
        self.learning_curve = self.evaluate / "learning-curve.csv"
        self.learning_curve_plot = self.evaluate / "learning-curve.png"

        self.rollouts = root / f"rollouts{suffix}"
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

        self.benchmark = root / "benchmark"
        self.benchmark_report = self.benchmark / "report.html"
        self.study_record = self.benchmark / "study.json"
        self.study_scores = self.benchmark / "scores.csv"
        self.study_curves = self.benchmark / "curves.csv"
        self.markdown_table = self.benchmark / "table.md"
        self.latex_table = self.benchmark / "table.tex"
        self.benchmark_files = (
            *(self.benchmark_report, self.study_record, self.study_scores),
            *(self.study_curves, self.markdown_table, self.latex_table),
        )

        # DVC deletes a stage's outputs before it runs, so what must outlive that is kept apart.
        self.results = root / ".qsweep" / "results"
        self.resume = _outlasting_dvcs_copy(root) / ".qsweep" / "resume"
        self.records = root / ".qsweep" / "records"
        self.needed = root / ".qsweep" / "needed"
        self._moves = root / ".qsweep" / "moves"

    def under(self, condition: str) -> "Outputs":
        return Outputs(self.root, self.tag, condition)

    def stage_input(self, stage: str) -> Path:
        return self.stage_inputs / f"{stage}.json"

    def policy(self, seed: int) -> Path:
        return self.train / f"seed-{seed}" / "policy.safetensors"

    def figure(self, name: str) -> Path:
        return self.benchmark / f"{name}.pdf"

    def video(self, seed: int, team: str | None, episode: int, suffix: str) -> Path:
        whose = f"seed-{seed}-{team}" if team else f"seed-{seed}"
        return self.rollouts / f"{whose}-episode-{episode}.{suffix}"

    def refuse_to_overwrite(self, paths: Iterable[Path], ours: Iterable[Path]) -> None:
        """`ours` are the files that qsweep is known to have written."""
        notes = [json.loads(note.read_bytes()) for note in self._moves.glob("[!.]*")]
        refuse_to_overwrite(paths, [*ours, *(self.root / name for note in notes for name in note)])

    @contextmanager
    def renewing(self, record: Path, ours: Sequence[Path]) -> Iterator["Outputs"]:
        """Yield outputs to write a stage's folder into, which replace the old ones once complete.

        `record` is the file that vouches for that folder. `ours` is what qsweep wrote there
        before, which is replaced or deleted. Any other file stays.
        """
        folder = record.parent
        staged = Outputs(folder / f"{PARTIAL_PREFIX}{os.getpid()}-folder", self.tag)
        try:
            yield staged
            files = filter(Path.is_file, (staged.root / folder.name).rglob("*"))
            new = [self.root / file.relative_to(staged.root) for file in files]
            self.refuse_to_overwrite(new, ours)
            # A kill during the moves leaves files that no record vouches for, and only this note.
            note = self._moves / folder.name
            write_json(note, [path.relative_to(self.root).as_posix() for path in (*new, *ours)])
            move_into(folder, staged.root / folder.name, ours, record.name)
            note.unlink()
        except (QsweepError, OSError) as error:
            if isinstance(error, UserError):
                raise
            reason = str(error).replace(str(staged.root / folder.name), str(folder))
            raise QsweepError(f"{reason} What {folder} held is unchanged.") from error
        finally:
            shutil.rmtree(staged.root, ignore_errors=True)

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


def _outlasting_dvcs_copy(root: Path) -> Path:
    """`dvc exp run --temp` and `--queue` work in a copy of the project, which is thrown away."""
    project = os.environ.get("DVC_ROOT")
    is_copy = project and Path.cwd().resolve().is_relative_to(Path(project, ".dvc").resolve())
    return Path(str(project), root) if is_copy else root


class SeedRecord(Protocol):
    """What the train folder holds of one seed's run."""

    status: Any
    step: int
    policy: bytes | None
    curve: list[Row]
    episodes: list[Row]
    not_portable: list[str]
    machines: list[str]
    cuda: dict[str, bool] | None
    gradients_by: str
    was_stopped: bool
    has_drifted: bool


def write_training(
    outputs: Outputs,
    params: Mapping[str, Any],
    identity: Mapping[str, Any],
    by_seed: Mapping[int, SeedRecord],
    **more_summary: Any,
) -> None:
    seeds = []
    for seed, record in by_seed.items():
        seeds.append({"seed": seed, "status": record.status, "step": record.step})
        if record.was_stopped:
            seeds[-1]["stopped_by_callback"] = True
        if record.has_drifted:
            seeds[-1]["has_drifted"] = True
        if record.policy:
            write_bytes(outputs.policy(seed), record.policy)
            seeds[-1]["policy_digest"] = digest(record.policy)
    records = by_seed.values()
    _write_rows(outputs.curves, CURVE_COLUMNS, [row for record in records for row in record.curve])
    if params["train"]["log_episodes"]:
        rows = [
            {"seed": seed, **row} for seed, record in by_seed.items() for row in record.episodes
        ]
        _write_rows(outputs.training_episodes, ["seed"], rows)
    write_json(outputs.params, params)
    write_json(outputs.identity, identity)

    reasons = dict.fromkeys(reason for record in records for reason in record.not_portable)
    machines = dict.fromkeys(machine for record in records for machine in record.machines)
    cuda = next(iter(records)).cuda
    summary = {
        "format_version": VERSIONS["train folder"],
        "qsweep_version": VERSION,
        "params_digest": digest(params),
        "gradients_by": next(iter(records)).gradients_by,
        "portable": not reasons,
        **({"reason": "; ".join(reasons), "machine": "; ".join(machines)} if reasons else {}),
        **({"cuda": cuda} if cuda else {}),
        **more_summary,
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
    params_digest: str
    seeds: dict[int, dict[str, Any]]
    """Each seed's `status`, its last `step`, and whether its environment `has_drifted`."""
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
    env_steps: dict[str, int] | None
    """By what they were taken for, and their `total`, if its version counted them."""
    logs: dict[str, float] | None
    """The `steps`, `episodes`, `return` and `length` of `train.logs`."""


def read_training(outputs: Outputs) -> TrainingRecord:
    folder = outputs.train
    try:
        summary = json.loads(outputs.summary.read_bytes())
        check_version("train folder", summary["format_version"], folder)
        stored = json.loads(outputs.params.read_bytes())
        stored |= {name: dict(stored[name]) for name in ("env", "model", "agent", "train")}
        summary, params = upgrade_train_folder(summary, stored)
        seeds = {
            int(entry["seed"]): {
                "status": entry["status"],
                "step": entry["step"],
                "has_drifted": "has_drifted" in entry,
            }
            for entry in summary["seeds"]
        }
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
    return TrainingRecord(
        *(params, digest(stored), seeds, policies, summary["qsweep_version"]),
        *(summary.get("machine"), "cuda" if "cuda" in summary else "cpu", identity),
        *(summary["has_provenance"], summary["images"], summary["env_steps"], summary["logs"]),
    )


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
