"""Setting up a project: `qsweep use` and `qsweep init`."""

import logging
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from qsweep.errors import QsweepError, UserError
from qsweep.files import PARTIAL_PREFIX, replacing, write_bytes, write_text
from qsweep.pipeline.config.load import GENERAL_PRESET, load_config, preset_path, preset_summaries
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import params_text
from qsweep.pipeline.outputs.dvc_stages import with_logs
from qsweep.pipeline.project.commands import run_in

TEMPLATES = Path(__file__).resolve().parent / "templates"
# No template is named dvc.yaml, or DVC would take it for a pipeline of this repository.
PROJECT_FILES = {"dvc.yaml": "stages.yaml", "sweeps/dvc.yaml": "sweeps.yaml"}
IGNORED = {
    ".gitignore": [
        "/outputs/",
        "/mlflow.db*",
        "/mlartifacts/",
        "/dvc_plots/",
        "/.venv/",
        "__pycache__/",
    ],
    ".dvcignore": [
        "__pycache__/",
        # DVC must neither share nor put back the files of a command that is under way.
        "/outputs/sweep/live.db*",
        "/outputs/sweep/**/.qsweep/",
        f"/outputs/sweep/**/{PARTIAL_PREFIX}*",
    ],
}

logger = logging.getLogger("qsweep")


def preset_text(name: str, overrides: Mapping[str, Any] | None = None) -> str:
    """The text of a params file that holds a preset, with any overrides applied."""
    stem = preset_path(name).stem
    config = load_config(preset=name, overrides=overrides or {})
    return params_text(config, f"{preset_summaries()[stem]}\n{_origin(stem)}")


def _origin(name: str) -> str:
    return f"Copied from the preset {name}. A key left out takes its default."


def use_preset(name: str, path: Path) -> None:
    """Write a preset into a params file, after backing that up if the user has edited it."""
    text = preset_text(name)
    if path.is_file() and _has_own_edits(path):
        backups = (path.with_name(f"{path.name}.bak{number or ''}") for number in count())
        backup = next(candidate for candidate in backups if not candidate.exists())
        write_bytes(backup, path.read_bytes())
        logger.info("Your %s is kept as %s.", path, backup)
    write_text(path, text)
    logger.info("Wrote the preset %s into %s.", name, path)


def _has_own_edits(path: Path) -> bool:
    """Whether the file differs from what `use_preset` writes for every preset."""
    content = path.read_bytes()
    return not any(
        _origin(name).encode() in content and content == preset_text(name).encode()
        for name in preset_summaries()
    )


def _starting_files(
    folder: Path, preset: str | None, overrides: Mapping[str, Any]
) -> tuple[Config, dict[str, bytes], list[Path]]:
    """The params, the files to write and commit, and the data to copy.

    The task's modules and data come along if they lie in the current folder but not in the new.
    """
    if "env.id" in overrides:
        # What a preset says of its own task does not fit another.
        overrides = {"env.kwargs": {}, "env.wrappers": [], "env.teams": {}, **overrides}
    files = {}
    config = load_config(preset=preset or GENERAL_PRESET, overrides=overrides)
    module_path = config.env.id.rpartition(":")[0]
    module = module_path.partition(".")[0]
    here = Path.cwd().resolve()
    data: list[Path] = []
    sys.path.insert(0, str(folder.resolve()))
    try:
        if module and not find_spec(module):
            logger.warning(
                "There is no module %s yet. Put it in %s before `dvc repro`.", module, folder
            )
        elif "env.id" in overrides:
            # These load torch, which a project for a preset's own task does not wait for.
            from qsweep.pipeline.cache.identity import user_modules
            from qsweep.pipeline.project.starting_params import data_of, preset_for
            from qsweep.pipeline.task.task import make_task
            from qsweep.pipeline.user_code.session import Session

            with Session.open() as session:
                suited = preset_for(config, session)
                preset = preset or suited
                for file in user_modules(config, session):
                    if _is_left_behind(file, here, folder.resolve()):
                        files[file.relative_to(here).as_posix()] = file.read_bytes()
                if files:
                    for file in data_of(make_task(config, session)):
                        if _is_left_behind(file, here, folder.resolve()):
                            data.append(file.relative_to(here))
    finally:
        sys.path.remove(str(folder.resolve()))
    if files:
        logger.info("The project gets its own copy of %s.", ", ".join(files))
    preset = preset or GENERAL_PRESET
    files["params.yaml"] = preset_text(preset, overrides).encode()
    return load_config(preset=preset, overrides=overrides), files, data


def _is_left_behind(file: Path, here: Path, project: Path) -> bool:
    """Whether the file lies in the current folder, is not installed, and the project lacks it."""
    if not file.is_relative_to(here):
        return False
    if file.is_relative_to(project) or file.is_relative_to(sys.prefix):
        return False
    return not (project / file.relative_to(here)).exists()


def init_project(folder: Path, preset: str | None, overrides: Mapping[str, Any]) -> None:
    """Make a git and DVC project in a folder.

    Args:
        preset: The preset to start from. By default it is the one that suits the `env.id` in
            `overrides`.
        overrides: Values that replace the preset's, by dotted key.
    """
    if folder.is_file():
        raise UserError(f"{folder} is a file, not a folder.")
    if taken := [path for path in (*PROJECT_FILES, "params.yaml") if (folder / path).exists()]:
        raise UserError(f"{folder} already has {' and '.join(taken)}, so nothing was changed.")
    files = {path: (TEMPLATES / name).read_bytes() for path, name in PROJECT_FILES.items()}
    config, own_files, data = _starting_files(folder, preset, overrides)
    files |= own_files | {"dvc.yaml": with_logs(files["dvc.yaml"], config)}
    folder.mkdir(parents=True, exist_ok=True)
    is_root = (folder / ".git").exists()
    is_new_repository = not (is_root or _is_inside_repository(folder))
    if is_new_repository:
        run_in(folder, "git", "init", "--quiet")
    if not (folder / ".dvc").exists():
        subdir = [] if is_root or is_new_repository else ["--subdir"]
        run_in(folder, sys.executable, "-P", "-m", "dvc", "init", "--quiet", *subdir)
    for path, content in files.items():
        write_bytes(folder / path, content)
    _copy_data([file for file in data if file.as_posix() not in files], folder)
    for name, patterns in IGNORED.items():
        _add_patterns(folder / name, patterns)
    if is_new_repository:
        _commit(folder, [*files, *IGNORED])
    elif not is_root:
        logger.info("It belongs to the git repository around it. Commit it there.")
    logger.info("Made a project in %s. There, run `dvc repro`.", folder)


def _add_patterns(ignore_file: Path, patterns: list[str]) -> None:
    """Add to an ignore file the patterns that it does not have yet."""
    lines = ignore_file.read_bytes().splitlines() if ignore_file.exists() else []
    missing = [pattern.encode() for pattern in patterns if pattern.encode() not in lines]
    write_bytes(ignore_file, b"\n".join([*lines, *missing, b""]))


def _copy_data(files: list[Path], folder: Path) -> None:
    """Copy the environment's data files into the project.

    They are not committed, since one may be large or hold a secret.
    """
    for file in files:
        with replacing(folder / file) as partial:
            shutil.copy(file, partial)
    if files:
        logger.info(
            "The project also gets a copy of the data that the environment reads, which git does "
            "not track yet: %s. `dvc add` keeps each version of a file.",
            ", ".join(dict.fromkeys(file.parts[0] for file in files)),
        )


def _is_inside_repository(folder: Path) -> bool:
    """Whether the folder belongs to a git repository around it.

    It does not if that repository ignores it, as one for a home folder's dotfiles does.
    """
    try:
        check = subprocess.run(["git", "check-ignore", "dvc.yaml"], cwd=folder, capture_output=True)
    except FileNotFoundError:
        return False
    return check.returncode == 1  # It is 0 for an ignored path, and 128 outside a repository.


def _commit(folder: Path, paths: list[str]) -> None:
    run_in(folder, "git", "add", *paths)
    try:
        run_in(folder, "git", "commit", "--quiet", "--message", "Start a qsweep project")
    except QsweepError:
        logger.warning(
            "git could not commit the new files, perhaps because user.name or user.email is not "
            "set. `dvc repro` works without a commit, but `dvc exp run` does not."
        )
