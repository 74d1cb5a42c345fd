"""Atomic writes: a reader, or a run that was killed, sees the old file or the new one."""

import csv
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from qsweep.errors import CannotWrite, UserError

PARTIAL_PREFIX = ".partial-"


def digest(value: Any) -> str:
    """A short SHA-256 digest of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:20]


@cache
def slow_digest(name: str, text: str) -> str:
    """A digest that is slow to work out, so that a secret cannot be found by trying many.

    Args:
        name: What the text is the value of. It salts the digest.
        text: The value, which may be a secret.
    """
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(text), os.fsencode(name), 200_000).hex()[:20]


def project_root() -> Path:
    """The real project, also from the throwaway copy in which `dvc exp run --temp` works."""
    return Path(os.environ.get("DVC_ROOT") or Path.cwd()).resolve()


def is_in_dvcs_copy() -> bool:
    """Whether this runs in the throwaway copy of `dvc exp run --temp` or `--queue`."""
    return Path.cwd().resolve().is_relative_to((project_root() / ".dvc").resolve())


def state_folder(root: Path) -> Path:
    """Create the `.qsweep` folder in `root`, which git ignores whatever the project's rules."""
    folder = root / ".qsweep"
    folder.mkdir(exist_ok=True)
    ignore = folder / ".gitignore"
    if not ignore.exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    partial = path.with_name(f"{PARTIAL_PREFIX}{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("r+b") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CannotWrite(f"Could not write {path}: {error.strerror or error}.") from error


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left behind. The caller must hold the folder's lock."""
    for partial in list(folder.rglob(f"{PARTIAL_PREFIX}[0-9]*-*")):
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def refuse_to_overwrite(paths: Iterable[Path], own_files: Iterable[Path]) -> None:
    """Raise `UserError` if writing would replace a file that is not qsweep's.

    Args:
        paths: The files that are about to be written.
        own_files: The files that qsweep has a record of writing.
    """
    foreign = sorted(filter(Path.is_file, set(paths) - set(own_files)))
    if foreign:
        pronoun = "them" if len(foreign) > 1 else "it"
        raise UserError(
            f"{', '.join(map(str, foreign))} would be overwritten, and qsweep has no record of "
            f"writing {pronoun}. Move that away, or give another --out."
        )


def move_into(folder: Path, staged: Path, obsolete: Iterable[Path], record: str) -> None:
    """Move the files of `staged` into `folder` and delete `obsolete`, or on a failure do neither.

    Args:
        record: The name of the file that vouches for the others. It goes first and comes last, so
            that even after a power cut it never stands beside a mixture of old and new.
    """
    new = {folder / file.relative_to(staged): file for file in staged.rglob("*") if file.is_file()}
    order = sorted({*new, *obsolete}, key=lambda path: path != folder / record)
    # The old files are only set aside, so that a failure can bring them back.
    moves = [(path, staged / f".old-{n}") for n, path in enumerate(order) if path.is_file()]
    moves += [(new[path], path) for path in reversed(order) if path in new]
    done = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            done.append((source, destination))
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(done):
            if not source.exists():
                destination.replace(source)
        raise
    finally:
        for parent in sorted({path.parent for path in order} - {folder}, reverse=True):
            with suppress(OSError):  # It holds other files.
                parent.rmdir()


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file atomically, and create its folder if need be."""
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    """Write text atomically, as UTF-8."""
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    """Write indented JSON atomically. NaN and infinity raise `ValueError`."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows, leaving a cell empty where a row lacks the column."""
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _as_text(cell) for key, cell in row.items()} for row in rows)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
