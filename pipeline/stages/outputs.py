"""The output folder: one writer at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from qsweep.errors import UserError
from qsweep.pipeline.files import remove_partial_files
from qsweep.pipeline.tracking.store import state_folder

Folder = str | os.PathLike[str]


@contextmanager
def claim(out: Folder, subfolder: str) -> Iterator[Path]:
    """Lock `out`, and yield its `subfolder` cleared of what a killed writer left."""
    out = Path(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(state_folder(out).resolve() / "lock", blocking=False, is_singleton=True)
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another run is writing to {out}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise UserError(f"{out} cannot be the output folder: {error.strerror}.") from None
    try:
        remove_partial_files(out / subfolder)
        yield out / subfolder
    finally:
        lock.release()


def resume_folder(out: Folder) -> Path:
    """Undeclared and ignored, since DVC deletes a stage's outputs before it runs."""
    return state_folder(Path(out)) / "resume"
