"""Finished runs and checkpoints, each kept under the digest of all that determines the run."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qsweep.pipeline.artifacts import Outputs
from qsweep.pipeline.config.keys import training_params
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.files import digest, remove_partial_files, write_json, write_text
from qsweep.pipeline.runs.job import RunResult

RUN_FILE = "run.json"
"""In a folder of checkpoints, it holds the `run_params` of the run that they belong to."""


def run_params(config: Config, seed: int) -> dict[str, Any]:
    """The training params as they are for one seed, whichever others are trained beside it."""
    params = training_params(config)
    params["train"]["seeds"] = [seed]
    return params


class _StoredResult(RunResult):
    scoring: str
    """Stands for the params under which the `scores` were earned."""
    checksum: str = ""

    def expected_checksum(self, environment: str) -> str:
        """A result that is damaged, or is of an environment that has changed, fails this."""
        return digest([self.model_dump_json(exclude={"checksum"}), environment])


class RunStore:
    """The caller must hold the output folder's lock. `command` keeps its checkpoints apart."""

    def __init__(self, outputs: Outputs, command: str) -> None:
        self.results, self.resume = outputs.results, outputs.resume / command
        remove_partial_files(self.results)

    def load(self, key: str, environment: str, scoring: str) -> RunResult | None:
        try:
            stored = _StoredResult.model_validate_json((self.results / f"{key}.json").read_bytes())
        except (OSError, ValidationError):
            return None
        if stored.checksum != stored.expected_checksum(environment):
            return None
        return stored if stored.scoring == scoring else stored.model_copy(update={"scores": None})

    def save(self, key: str, environment: str, scoring: str, result: RunResult) -> None:
        fields = result.model_dump(include=RunResult.model_fields.keys() - {"seconds_saving"})
        stored = _StoredResult(**fields, scoring=scoring)
        stored.checksum = stored.expected_checksum(environment)
        write_text(self.results / f"{key}.json", stored.model_dump_json())

    def prepare_checkpoints(self, key: str, params: dict[str, Any]) -> Path:
        folder = self.resume / key
        if not (folder / RUN_FILE).exists():
            write_json(folder / RUN_FILE, params)
        return folder.resolve()

    def has_result(self, key: str) -> bool:
        return (self.results / f"{key}.json").exists()

    def remove(self, key: str) -> None:
        self.remove_checkpoints(key)
        (self.results / f"{key}.json").unlink()

    def has_checkpoint(self, key: str) -> bool:
        return any((self.resume / key).glob("checkpoint-*"))

    def checkpoint_folders(self) -> list[Path]:
        return sorted({file.parent for file in self.resume.glob("*/checkpoint-*")})

    def remove_checkpoints(self, key: str) -> None:
        shutil.rmtree(self.resume / key, ignore_errors=True)

    def remove_checkpoints_except(self, keys: Collection[str]) -> None:
        """What qsweep 0.1.0 left has no `RUN_FILE`, and stays until its owner deletes it."""
        for file in self.resume.glob(f"*/{RUN_FILE}"):
            if file.parent.name not in keys:
                self.remove_checkpoints(file.parent.name)


def params_in(checkpoints: Path) -> dict[str, Any] | None:
    """The `run_params` of a folder of checkpoints, or None if qsweep 0.1.0 wrote it."""
    file = checkpoints / RUN_FILE
    return json.loads(file.read_bytes()) if file.exists() else None
