"""Running git and DVC in a project."""

import subprocess
from pathlib import Path

from qsweep.errors import QsweepError, UserError


def run_in(folder: Path, *command: str) -> None:
    """Run a command in a folder, and show its output only if it fails."""
    try:
        subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise UserError(f"A project needs {command[0]}, which is not installed.") from None
    except subprocess.CalledProcessError as error:
        raise QsweepError(f"`{' '.join(command)}` failed: {error.stderr.strip()}") from None
