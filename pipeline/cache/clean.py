"""`qsweep clean`: the stored runs and resume state that no result in an output folder needs."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from rich.filesize import decimal

from qsweep.errors import UserError
from qsweep.pipeline.cache.store import remove
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.resume.checkpoint_folders import params_in
from qsweep.pipeline.resume.checkpoints import Checkpoints


def clean(outputs: Outputs, delete: bool, say: Callable[[str], None]) -> None:
    """List the stored runs and resume state that no result needs, and delete them if asked to.

    Args:
        say: A function that shows a line to the user.
    """
    if not outputs.root.is_dir():
        raise UserError(f"There is no output folder {outputs.root}. Give yours with --out.")
    with outputs.claim(outputs.results):
        needed = {
            outputs.root / name
            for listing in outputs.needed.glob("*.json")
            for name in json.loads(listing.read_bytes())
        }
        run_files = sorted(set(outputs.results.glob("*.json")) - needed)
        states = sorted({file.parent for file in outputs.resume.glob("*/*/*")} - needed)
        states = [
            state for state in states if state.resolve().is_relative_to(outputs.resume.resolve())
        ]
        if not (run_files or states):
            say(f"Nothing in {outputs.root} is left over.")
            return
        for state in states:
            say(f"{_size(state.iterdir()):>9}  {state}: {_described(state)}")
        if run_files:
            say(f"{_size(run_files):>9}  {len(run_files)} finished runs in {outputs.results}")
        if delete:
            for path in (*states, *run_files):
                remove(path)
        say("Deleted." if delete else "No result needs these. Add --yes to delete them.")


def _size(files: Iterable[Path]) -> str:
    return decimal(sum(file.stat().st_size for file in files))


def _described(state: Path) -> str:
    """A phrase that says whose run a folder of checkpoints holds, as far as that is known."""
    params = params_in(state)
    outline = Checkpoints(state).outline()
    if not (params and outline):
        return "resume state"
    (seed,) = params["train"]["seeds"]
    step = outline["trainer"]["step"]
    return f"the resume state of {params['env']['id']}, seed {seed}, at step {step:,}"
