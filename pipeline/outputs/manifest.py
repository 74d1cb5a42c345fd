"""The manifest of an output folder, which lists the files there that qsweep wrote."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from qsweep.files import digest, write_json
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.formats.manifests import implied_manifest

NAME = ".qsweep-manifest.json"


def write(folder: Path, files: Iterable[Path], main_file: str) -> None:
    """Write the manifest of these files in the folder.

    A policy is listed with its digest, so that one which someone puts in its place is theirs.

    Args:
        main_file: The name of the file that describes the others. The manifest holds only while
            that is unchanged, since a hidden file often stays behind when the others go.
    """
    entries = {}
    for file in files:
        name = file.relative_to(folder).as_posix()
        has_digest = name == main_file or file.suffix == ".safetensors"
        entries[name] = digest(file.read_bytes()) if has_digest else None
    content = {
        "format_version": VERSIONS["manifest"],
        "main_file": main_file,
        "files": dict(sorted(entries.items())),
    }
    write_json(folder / NAME, content)


def own_files(folder: Path) -> list[Path]:
    """The files in the folder that qsweep wrote, with the manifest itself."""
    files = _listed_files(folder)
    if files is None:
        files = _present(implied_manifest(folder), folder)
    return [*files, folder / NAME]


def _listed_files(folder: Path) -> list[Path] | None:
    """The files that the folder's manifest lists, or None if it has none that still holds."""
    try:
        content = json.loads((folder / NAME).read_bytes())
        version = int(content["format_version"])
        main_file = folder / content["main_file"]
        entries = dict(content["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    check_version("manifest", version, folder / NAME)
    files = _present(entries, folder)
    return files if main_file in files else None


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
