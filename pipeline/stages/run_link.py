"""Which MLflow run made some trained policies. It is kept apart: cached outputs hold no run id."""

import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from qsweep.errors import QsweepError
from qsweep.pipeline.files import write_json
from qsweep.pipeline.tracking.store import project_root, state_folder
from qsweep.pipeline.training.fingerprint import digest

logger = logging.getLogger("qsweep")


@dataclass
class RunLink:
    key: str
    evaluations: int = 0
    """MLflow keeps a metric's first value at a step, so each new evaluation takes the next."""
    last_evaluation: str = ""

    @classmethod
    def of(cls, train_folder: Path) -> Self:
        """After a pull or a run-cache hit there is no such run, and this key starts one."""
        try:
            return cls(**json.loads(_path(train_folder).read_bytes()))
        except (OSError, ValueError):
            return cls(_identity(train_folder))

    def save(self, train_folder: Path) -> None:
        try:
            write_json(_path(train_folder), asdict(self))
        except (OSError, QsweepError) as error:
            logger.warning("Later stages will log to an MLflow run of their own: %s", error)


def _identity(train_folder: Path) -> str:
    return digest((train_folder / "summary.json").read_bytes())


def _path(train_folder: Path) -> Path:
    return state_folder(project_root()) / "runs" / f"{_identity(train_folder)}.json"
