"""Finished runs and checkpoints, each kept under its run's key."""

import shutil
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from qsweep.files import digest, remove_partial_files, write_text
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.run_record import JsonModel, RunRecord


class _Entry(JsonModel):
    """The content of a run's file in the store."""

    record: RunRecord
    scoring: str
    """The digest of the params under which the record's `scores` were earned."""
    checksum: str = ""

    def expected_checksum(self) -> str:
        return digest(self.model_dump_json(exclude={"checksum"}))


class RunStore:
    """The finished runs of an output folder, and the checkpoints of one of its commands.

    The caller must hold the output folder's lock.

    Args:
        command: The command's name, which keeps its checkpoints apart from those of the others.
    """

    def __init__(self, outputs: Outputs, command: str) -> None:
        self.outputs = outputs
        self.command = command
        self.resume = outputs.resume / command
        remove_partial_files(outputs.results)

    def result_file(self, key: str) -> Path:
        """The file that holds the record of the run with this key."""
        return self.outputs.results / f"{key}.json"

    def load(self, key: str, scoring: str) -> RunRecord | None:
        """The stored record of a run, or None if it is missing or damaged.

        Args:
            scoring: The digest of the params of scoring. Scores earned under others are left out.
        """
        try:
            entry = _Entry.model_validate_json(self.result_file(key).read_bytes())
        except (OSError, ValidationError):
            return None
        if entry.checksum != entry.expected_checksum():
            return None
        return entry.record if entry.scoring == scoring else entry.record.without_scores()

    def save(self, key: str, scoring: str, record: RunRecord) -> None:
        """Store a run's record.

        Args:
            scoring: The digest of the params under which the record's scores were earned.
        """
        # A command that reuses the run spends no time on its checkpoints.
        entry = _Entry(record=record.model_copy(update={"seconds_saving": 0.0}), scoring=scoring)
        entry.checksum = entry.expected_checksum()
        write_text(self.result_file(key), entry.model_dump_json())

    def checkpoint_folders(self, key: str = "") -> list[Path]:
        """The folders that hold a checkpoint of the run with this key, or by default of any run.

        One key may have several, since runs with that key may have read other data.
        """
        return sorted({file.parent for file in self.resume.glob(f"{key}*/checkpoint-*")})

    def free_folder(self, key: str) -> Path:
        """The first folder for this key that holds no checkpoint."""
        taken = self.checkpoint_folders(key)
        names = (f"{key}-{number}" if number else key for number in count())
        return next(self.resume / name for name in names if self.resume / name not in taken)

    def forget(self, key: str) -> None:
        """Delete all that is stored of the run, also of any part that was trained for pruning."""
        for path in [*self.outputs.results.glob(f"{key}*"), *self.resume.glob(f"{key}*")]:
            remove(path)


def remove(path: Path) -> None:
    """Delete a file or a whole folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
