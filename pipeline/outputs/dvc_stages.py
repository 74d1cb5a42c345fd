"""The DVC pipeline around a stage: its dvc.yaml, the logs that it names, and its process."""

import io
import logging
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML, YAMLError

from qsweep.pipeline.config.schema import SETUP, TRAIN, Config

logger = logging.getLogger("qsweep")


def read_stages(pipeline: Path = Path("dvc.yaml")) -> dict[str, Any]:
    """The stages of a dvc.yaml, or none if it is missing or invalid."""
    with suppress(OSError, YAMLError, LookupError, TypeError, ValueError):
        return dict(YAML(typ="safe").load(pipeline)["stages"])
    return {}


def dvc_process() -> psutil.Process | None:
    """The DVC that runs this process as a stage, and so has not inherited `DVC_STAGE` itself."""
    if "DVC_STAGE" not in os.environ:
        return None
    with suppress(psutil.Error):
        for ancestor in psutil.Process().parents():
            if "DVC_STAGE" not in ancestor.environ():
                return ancestor
    return None


def pull_outputs(stages: Iterable[str]) -> bool:
    """Fetch these stages' locked outputs now under `dvc repro --pull`, and say if that was tried.

    DVC would fetch them only once it knew that they still hold, and only they can show that.
    """
    with suppress(psutil.Error):
        dvc = dvc_process()
        if dvc and "--pull" in dvc.cmdline() and Path("dvc.lock").exists():
            command = [sys.executable, "-P", "-m", "dvc", "pull", "--allow-missing", *stages]
            # Whatever cannot be fetched is made again.
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            return True
    return False


def with_logs(pipeline: bytes, config: Config) -> bytes:
    """A dvc.yaml whose `train` depends on the logs that DVC can find.

    A name without a suffix may be Minari's id, and DVC does not expand `~`.

    Args:
        pipeline: The content of the dvc.yaml to start from.
    """
    files = [name for name in config.train.logs if Path(name).suffix and name[0] != "~"]
    if not files:
        return pipeline
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    content = yaml.load(pipeline)
    content["stages"][TRAIN]["deps"].extend(files)
    # The first stage takes the logs' digests, so DVC must have fetched them by then.
    content["stages"][SETUP].insert(1, "deps", files)
    text = io.BytesIO()
    yaml.dump(content, text)
    return text.getvalue()


def warn_of_unlisted_logs(config: Config) -> None:
    """Warn of each log that DVC tracks, but that is not among the deps of `train`.

    An edit to such a log does train again, but DVC would not store the edited log.
    """
    for name in config.train.logs:
        if not Path(f"{name}.dvc").exists():
            continue
        stage = read_stages().get(TRAIN)
        if stage and name not in (stage.get("deps") or ()):
            logger.warning(
                "DVC tracks %s, but does not know that train reads it. In dvc.yaml, add it to "
                "the deps of environment-setup and train, so that `dvc repro` stores each version "
                "with its results.",
                name,
            )
