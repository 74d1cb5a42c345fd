"""The names and formats of the files under `--out`, and the lock that gives them one writer."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from qsweep.errors import QsweepError, UserError
from qsweep.files import (
    PARTIAL_PREFIX,
    is_in_dvcs_copy,
    move_into,
    project_root,
    refuse_to_overwrite,
    remove_partial_files,
    state_folder,
    write_json,
)
from qsweep.pipeline.outputs import manifest

Folder = str | os.PathLike[str]

EXPORT_MARK = "qsweep policy "
"""The text that marks an ONNX export as qsweep's. The digest of its policy file follows it."""


class Outputs:
    """The paths in one output folder.

    Scores and videos with other `env` params than training's have a `tag`, and the scores under one
    of `evaluate.conditions` have its name.
    """

    def __init__(self, root: Folder, tag: str | None = None, condition: str = "") -> None:
        self.root = root = Path(root)
        self.tag = tag
        suffix = f"-{tag}" if tag else ""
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
        self.provenance = self.evaluate / "provenance.json"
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
        self.cheapest_params = self.sweep / "cheapest.yaml"
        self.live_study = self.sweep / "live.db"
        self.winner = self.sweep / "winner"
        self.winner_params = self.winner / "params.yaml"
        self.kept_sweeps = root / "sweeps"
        self.study = self.sweep / "study.db"
        self.trials = self.sweep / "trials.csv"
        self.sweep_records = self.sweep / "records.json"
        self.sweep_files = (
            self.sweep_result,
            self.sweep_report,
            self.best_params,
            self.cheapest_params,
            self.study,
            self.trials,
            self.sweep_records,
        )

        self.benchmark = root / "benchmark"
        self.benchmark_report = self.benchmark / "report.html"
        self.benchmark_record = self.benchmark / "study.json"
        self.benchmark_scores = self.benchmark / "scores.csv"
        self.benchmark_curves = self.benchmark / "curves.csv"
        self.markdown_table = self.benchmark / "table.md"
        self.latex_table = self.benchmark / "table.tex"
        self.benchmark_files = (
            self.benchmark_report,
            self.benchmark_record,
            self.benchmark_scores,
            self.benchmark_curves,
            self.markdown_table,
            self.latex_table,
        )

        # DVC deletes a stage's outputs before it runs, so what must outlive that is kept apart.
        self.results = root / ".qsweep" / "results"
        self.resume = _outlasting_dvcs_copy(root) / ".qsweep" / "resume"
        self.records = root / ".qsweep" / "records"
        self.kept_study = self.records / "study"
        self.kept_charts = self.records / "charts"
        self.periodic_policies = root / ".qsweep" / "periodic"
        self.needed = root / ".qsweep" / "needed"
        self._moves = root / ".qsweep" / "moves"

    def under(self, condition: str) -> "Outputs":
        """The same outputs, with the scores in the folder of one of `evaluate.conditions`."""
        return Outputs(self.root, self.tag, condition)

    def stage_input(self, stage: str) -> Path:
        """The file that stands for the inputs of a DVC stage."""
        return self.stage_inputs / f"{stage}.json"

    def policy(self, seed: int) -> Path:
        """The policy file of a seed."""
        return self.train / f"seed-{seed}" / "policy.safetensors"

    def figure(self, name: str) -> Path:
        """The PDF of one of a benchmark's figures."""
        return self.benchmark / f"{name}.pdf"

    def video(self, seed: int, team: str | None, episode: int, suffix: str) -> Path:
        """The video of one episode. `suffix` is its format, without a dot."""
        player = f"seed-{seed}-{team}" if team else f"seed-{seed}"
        return self.rollouts / f"{player}-episode-{episode}.{suffix}"

    def own_files(self, folder: Path) -> list[Path]:
        """The files in one of its folders that qsweep wrote, and may therefore replace."""
        files = manifest.own_files(folder)
        if folder == self.sweep:
            # What later stages have added to the winner's folder goes when the winner does.
            for inner in self.winner.rglob(manifest.NAME):
                files += manifest.own_files(inner.parent)
        note = self._moves / folder.name
        if note.is_file():
            files += [self.root / name for name in json.loads(note.read_bytes())]
        # The note may have come from anyone, so it cannot name other places.
        return [file for file in files if file.parent.resolve().is_relative_to(folder.resolve())]

    def refuse_to_overwrite(self, folder: Path, paths: Iterable[Path]) -> None:
        """Refuse if any of these paths in the folder holds a file that qsweep did not write."""
        refuse_to_overwrite(paths, self.own_files(folder))

    @contextmanager
    def atomic_write(self, folder: Path) -> Iterator["Outputs"]:
        """Yield outputs to write one of the folders into, which replace its files once complete.

        The files of its manifest are replaced or deleted, and any other file stays.
        """
        staged = Outputs(folder / f"{PARTIAL_PREFIX}{os.getpid()}-folder", self.tag)
        staged_folder = staged.root / folder.name
        try:
            yield staged
            written = list(filter(Path.is_file, staged_folder.rglob("*")))
            main_file = self._main_file(folder).name
            manifest.write(staged_folder, written, main_file)
            new = [folder / file.relative_to(staged_folder) for file in written]
            old = self.own_files(folder)
            refuse_to_overwrite(new, old)
            # A kill during the moves may leave the folder without a manifest, but not without this.
            note = self._moves / folder.name
            write_json(note, [path.relative_to(self.root).as_posix() for path in (*new, *old)])
            move_into(folder, staged_folder, old, main_file)
            note.unlink()
        except (QsweepError, OSError) as error:
            if isinstance(error, UserError):
                raise
            reason = str(error).replace(str(staged_folder), str(folder))
            raise QsweepError(f"{reason} What {folder} held is unchanged.") from error
        finally:
            shutil.rmtree(staged.root, ignore_errors=True)

    def _main_file(self, folder: Path) -> Path:
        """The file whose presence says that a folder is complete."""
        return {
            self.environment: self.environment_record,
            self.train: self.summary,
            self.evaluate: self.provenance,
            self.rollouts: self.video_index,
            self.sweep: self.sweep_result,
            self.benchmark: self.benchmark_record,
        }[folder]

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
    """The output folder in the real project, even if DVC is running this in a copy of it.

    `dvc exp run --temp` and `--queue` work in such a copy, which is thrown away.
    """
    return project_root() / root if is_in_dvcs_copy() else root
