"""The manifest of an output folder, which lists the files there that qsweep wrote."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from qsweep.files import digest, write_json
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.formats.manifests import implied_manifest

NAME = ".qsweep-manifest.json"


def write(path: Path, folder: Path, files: Iterable[Path], with_digests: bool = True) -> None:
    """Write a manifest of these files in the folder.

    Args:
        with_digests: Whether policies are listed with their digests. One that someone puts in the
            place of such a policy is then theirs.
    """
    entries = {}
    for file in files:
        has_digest = with_digests and file.suffix == ".safetensors"
        name = file.relative_to(folder).as_posix()
        entries[name] = digest(file.read_bytes()) if has_digest else None
    entries.pop(NAME, None)
    content = {"format_version": VERSIONS["manifest"], "files": dict(sorted(entries.items()))}
    write_json(path, content)


def own_files(folder: Path) -> list[Path]:
    """The files that the folder's manifest lists, and the manifest itself."""
    files = listed_files(folder / NAME, folder)
    if files is None:
        files = _present(implied_manifest(folder), folder)
    return [*files, folder / NAME]


def listed_files(path: Path, folder: Path) -> list[Path] | None:
    """The files in the folder that a manifest lists, or None if that is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format_version"])
        entries = dict(content["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    check_version("manifest", version, path)
    return _present(entries, folder)


def _present(entries: Mapping[str, str | None], folder: Path) -> list[Path]:
    """The listed files that exist in the folder, and still have their digest if they had one."""
    files = []
    for name, recorded in entries.items():
        file = folder / name
        # A manifest may have come from anyone, so it cannot name other places.
        if not (file.is_file() and file.parent.resolve().is_relative_to(folder.resolve())):
            continue
        if recorded is None or digest(file.read_bytes()) == recorded:
            files.append(file)
    return files
