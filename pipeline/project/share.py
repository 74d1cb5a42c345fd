"""`qsweep share`: a finished sweep, saved in DVC for `dvc push`.

The folder is tracked by a `.dvc` file, and is no stage's output. `dvc exp run` begins by putting
every output back as it was recorded, which would undo a plain `qsweep sweep`. But just before
that, it records anew whatever a `.dvc` file tracks.
"""

import logging
import sys
from pathlib import Path

from qsweep.errors import UserError
from qsweep.files import is_in_dvcs_copy, write_text
from qsweep.pipeline.outputs.dvc_stages import read_stages
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.project.commands import run_in

STAGES = Path("sweeps/dvc.yaml")
# `dvc add` alone would put this in `outputs`, where neither git nor DVC looks.
DVC_FILE = Path("sweeps/sweep.dvc")

logger = logging.getLogger("qsweep")


def share_sweep() -> None:
    """Save `outputs/sweep` in DVC's cache, and record it in `sweeps/sweep.dvc`."""
    outputs = Outputs("outputs")
    folder = outputs.sweep.as_posix()
    if not Path(".dvc").is_dir():
        raise UserError("This folder is not a DVC project. `qsweep init` makes one.")
    if not outputs.sweep_result.exists():
        raise UserError(f"There is no finished sweep in {folder}. Run `qsweep sweep` first.")
    if read_stages(STAGES).get("sweep", {}).get("outs"):
        raise UserError(
            f"The stage sweep in {STAGES} has `outs`, so DVC cannot share {folder}. Copy that "
            "file from a new `qsweep init` project."
        )

    with outputs.claim(outputs.sweep):
        _add(folder)
    if is_in_dvcs_copy():
        # The copy is thrown away, and the experiment keeps only the files that git knows.
        run_in(Path.cwd(), "git", "add", str(DVC_FILE))
    logger.info("Saved %s in DVC. Commit %s, and run `dvc push`.", folder, DVC_FILE)


def _add(folder: str) -> None:
    """Run `dvc add`, which updates the `.dvc` file that already names the folder."""
    is_first = not DVC_FILE.exists()
    try:
        if is_first:
            # No project starts with this file, since `dvc pull` fails until it has a hash.
            write_text(DVC_FILE, f"outs:\n- path: ../{folder}\n  hash: md5\n")
        run_in(Path.cwd(), sys.executable, "-P", "-m", "dvc", "add", folder)
    except BaseException:
        if is_first:
            DVC_FILE.unlink(missing_ok=True)
        raise
