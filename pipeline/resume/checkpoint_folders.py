"""What a folder of checkpoints says about the run that it belongs to."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from qsweep.files import write_json
from qsweep.pipeline.config.keys import training_params
from qsweep.pipeline.config.schema import Config

RUN_FILE = "run.json"
"""The file in a folder of checkpoints that holds the `run_params` of their run."""
USED_FILE = "last-used"
"""The file in a folder of checkpoints that holds the time of their last use.

A file's own time would not survive a copy of the folder.
"""


def run_params(config: Config, seed: int) -> dict[str, Any]:
    """The training params as they are for one seed, whichever others are trained beside it."""
    params = training_params(config)
    params["train"]["seeds"] = [seed]
    return params


def open_checkpoints(folder: Path, params: dict[str, Any]) -> None:
    """Mark a folder of checkpoints as used now, and record its `run_params` if it has none."""
    if not (folder / RUN_FILE).exists():
        write_json(folder / RUN_FILE, params)
    write_json(folder / USED_FILE, time.time_ns())


def params_in(checkpoints: Path) -> dict[str, Any] | None:
    """The `run_params` of a folder of checkpoints, if it has any."""
    file = checkpoints / RUN_FILE
    return json.loads(file.read_bytes()) if file.exists() else None


def last_used(checkpoints: Path) -> int:
    """The time of a folder's last use, in nanoseconds since the epoch, or 0 if it is unknown."""
    with suppress(OSError, ValueError):
        return int((checkpoints / USED_FILE).read_bytes())
    return 0
