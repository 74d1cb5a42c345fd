"""Starting the sender, and hearing back from it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from qsweep.pipeline.tracking.backend_store import NO_OUTSIDE_CALLS

_DEFAULTS = {
    **NO_OUTSIDE_CALLS,
    # The outbox is the retry, and MLflow's own would hold one call for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "120",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass
class Report:
    """What a sender did. `failure` says why something still waits in the outbox."""

    failure: str | None = None
    warnings: list[str] = field(default_factory=list)
    metrics: int = 0
    files: int = 0
    runs_ended: int = 0
    records_waiting: int = 0
    files_waiting: int = 0
    cpu_seconds_after_startup: float = 0.0

    @property
    def waiting(self) -> str:
        return f"Still to send: records {self.records_waiting:,}, files {self.files_waiting:,}."


class SenderProcess:
    """Delivers `journal` as it grows, and all that ended processes left in the outbox."""

    def __init__(self, root: Path, journal: Path | None = None) -> None:
        arguments = [str(root), str(os.getpid()), journal.name if journal else ""]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "qsweep.pipeline.tracking.sender", *arguments],
            env={**_DEFAULTS, **os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Ctrl-C goes to the whole process group, and the sender must live to record it.
            start_new_session=True,
        )

    def finish(self) -> Report:
        """Wait for the last delivery. The sender itself gives up on a store that is silent."""
        try:
            output, _ = self._process.communicate(b"\n")
        finally:
            self._process.kill()
            code = self._process.wait()
        try:
            return Report(**json.loads(output))
        except ValueError:
            return Report(failure=f"the sending process ended with code {code}")
