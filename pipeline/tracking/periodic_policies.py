"""The policies of a seed's periodic evaluations, which `evaluate` draws at play for MLflow.

MLflow has copies too, but a stage never reads from it.
"""

import math
from contextlib import suppress
from pathlib import Path

from qsweep.errors import QsweepError
from qsweep.files import digest, write_bytes
from qsweep.pipeline.cache.store import remove
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.training.job import CurveRow, Job, Message

MAX_POLICIES = 10


class PeriodicPolicies:
    """Keeps the periodic policies of one run, in place of those of the folder's earlier runs.

    They lie under the run's key while it trains, where a resumed run finds them, and then under
    its final policy's digest. So they are never shown with another policy's scores.
    """

    def __init__(self, outputs: Outputs, job: Job) -> None:
        self._root = outputs.periodic_policies
        self._folder = self._root / job.key
        self._seed = job.seed

    def observe(self, job: Job, message: Message) -> None:
        """Keep the policy that a message of that run holds. A failure costs only its picture."""
        if job.seed != self._seed:
            return
        with suppress(OSError, QsweepError):
            if isinstance(message, CurveRow) and message.policy:
                step = int(message.row["step"])
                write_bytes(self._folder / f"{step}.safetensors", message.policy)
            elif isinstance(message, RunRecord):
                self._finish(self._root / digest(message.policy or b""))

    def _finish(self, final: Path) -> None:
        """Keep evenly spaced policies that end with the last. A reused run has sent none."""
        files = list(_by_step(self._folder).values())
        if files:
            stride = math.ceil(len(files) / MAX_POLICIES)
            for file in set(files) - set(files[::-stride]):
                file.unlink()
            remove(final)
            self._folder.rename(final)
        for folder in set(self._root.glob("*")) - {final}:
            remove(folder)


def periodic_policies(outputs: Outputs, seed: int) -> dict[int, Path]:
    """The kept policies that led to a seed's final one, in the order of their steps."""
    return _by_step(outputs.periodic_policies / digest(outputs.policy(seed).read_bytes()))


def _by_step(folder: Path) -> dict[int, Path]:
    return dict(sorted((int(file.stem), file) for file in folder.glob("[!.]*.safetensors")))
