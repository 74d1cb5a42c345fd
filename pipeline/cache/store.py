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
    """The caller must hold the output folder's lock. `command` keeps its checkpoints apart."""

    def __init__(self, outputs: Outputs, command: str) -> None:
        self.outputs, self.command, self.resume = outputs, command, outputs.resume / command
        remove_partial_files(outputs.results)

    def result_file(self, key: str) -> Path:
        return self.outputs.results / f"{key}.json"

    def load(self, key: str, scoring: str) -> RunRecord | None:
        try:
            stored = _Entry.model_validate_json(self.result_file(key).read_bytes())
        except (OSError, ValidationError):
            return None
        if stored.checksum != stored.expected_checksum():
            return None
        return stored.record if stored.scoring == scoring else stored.record.without_scores()

    def save(self, key: str, scoring: str, result: RunRecord) -> None:
        stored = _Entry(record=result.model_copy(update={"seconds_saving": 0.0}), scoring=scoring)
        stored.checksum = stored.expected_checksum()
        write_text(self.result_file(key), stored.model_dump_json())

    def checkpoint_folders(self, key: str = "") -> list[Path]:
        """Those that hold a checkpoint. Runs with one key may have read other data."""
        return sorted({file.parent for file in self.resume.glob(f"{key}*/checkpoint-*")})

    def free_folder(self, key: str) -> Path:
        taken = self.checkpoint_folders(key)
        names = (f"{key}-{number}" if number else key for number in count())
        return next(self.resume / name for name in names if self.resume / name not in taken)

    def forget(self, key: str) -> None:
        """Delete all that is stored of the run, pauses included."""
        for path in [*self.outputs.results.glob(f"{key}*"), *self.resume.glob(f"{key}*")]:
            remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
