"""The files that count as read by code which can read unseen: nearly all of the project's."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec
from ruamel.yaml import YAML

from qsweep.files import digest
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.outputs.paths import EXPORT_MARK

MAX_FILES = 1_000_000
MAX_NAMED_FILES = 100
"""The most files of a folder that are named singly. More are one input, to keep records small."""
MAX_PARAMS_BYTES = 2**17
"""The size above which a YAML file is taken for data, without a look at whether it is params."""

TOOL_FILES = (
    ".git",
    ".gitignore",
    ".gitattributes",
    ".github",
    ".dvc",
    ".dvcignore",
    "*.dvc",
    "dvc.yaml",
    "dvc.lock",
    "dvc_plots",
    ".qsweep",
    "mlflow.db*",
    "mlartifacts",
    "mlruns",
    "__pycache__",
    "*.egg-info",
    ".*_cache",
    ".ipynb_checkpoints",
    ".idea",
    ".vscode",
    ".DS_Store",
    ".*.sw?",
    "*-shm",
)
"""What git, DVC, qsweep, Python, editors and SQLite keep for themselves."""
NOT_DATA = ("*.md", "*.markdown", "*.ipynb", "*.py", "*.pyi", "*.pyc", "params.yaml*")
"""The files that are no data. Python counts where it is imported, and params by their values."""
OUTPUTS = (
    "environment",
    "stage-inputs",
    "train",
    "evaluate",
    "evaluate-*",
    "rollouts",
    "rollouts-*",
    "sweep",
    "benchmark",
)
"""The folders that qsweep writes into a project that is its own output folder."""
MARKS_OF_FOLDERS = ("pyvenv.cfg", "conda-meta", ".qsweep", "stage-inputs")
"""The entries that mark a folder as a virtual environment or an output folder."""


def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


_TOOL_FILES = _matcher(TOOL_FILES)
_NOT_DATA = _matcher(NOT_DATA)
_OUTPUTS = _matcher(OUTPUTS)


class TooManyFiles(Exception):
    """The project is too large to look through, as a home folder may be."""


class _Ignored(NamedTuple):
    """The patterns of one `.dvcignore`."""

    folder: str
    patterns: GitIgnoreSpec

    def lists(self, path: str, is_folder: bool) -> bool:
        if not path.startswith(self.folder + os.sep):
            return False
        relative = path[len(self.folder) + 1 :].replace(os.sep, "/")
        return self.patterns.match_file(f"{relative}/" if is_folder else relative)


def _ignored_in(folder: str) -> list[_Ignored]:
    with suppress(OSError):
        lines = Path(folder, ".dvcignore").read_text("utf-8-sig", "replace").splitlines()
        return [_Ignored(folder, GitIgnoreSpec.from_lines(lines))]
    return []


def is_of_tools(path: Path, project: Path) -> bool:
    """Whether an entry of a folder comes and goes as qsweep and other tools work."""
    if _TOOL_FILES.match(path.name):
        return True
    if path.parent != project:
        return False
    if (project / ".qsweep" / "records").is_dir() and _OUTPUTS.match(path.name):
        return True
    return _is_marked(path)


def _is_marked(folder: Path) -> bool:
    """Whether a folder is a virtual environment or an output folder."""
    if (folder / "dvc.yaml").exists() or (folder / "params.yaml").exists():
        return False  # A project inside this one has a `.qsweep` too.
    marks = [*MARKS_OF_FOLDERS, "train/identity.json", "comparison.json", "sweep/records.json"]
    return any((folder / mark).exists() for mark in marks)


def files_under(
    top: Path, project: Path, left_out: Collection[str] = ()
) -> dict[str, os.stat_result]:
    """The status of each file at or under `top` that may be data, by absolute path.

    Args:
        left_out: The absolute paths of files and folders under `top` to skip.

    Raises:
        TooManyFiles: If there are more than `MAX_FILES`.
    """
    ignored = _ignored_in(str(project))
    if any(rules.lists(str(top), top.is_dir()) for rules in ignored):
        return {}
    if top.is_file():
        return {str(top): top.stat()}
    files = {}
    for path, status in _walk(str(top), project, ignored, left_out, set()):
        files[path] = status
        if len(files) > MAX_FILES:
            raise TooManyFiles
    return files


def _walk(
    folder: str,
    project: Path,
    ignored: list[_Ignored],
    left_out: Collection[str],
    ancestors: set[str],
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of each file under a folder that may be data.

    Args:
        ancestors: The real paths of the folders that led here, by which a loop of links is seen.
    """
    real = os.path.realpath(folder)
    is_project = folder == str(project)
    if real in ancestors or (not is_project and _is_marked(Path(folder))):
        return
    if not is_project:
        ignored = ignored + _ignored_in(folder)
    entries = []
    with suppress(OSError):  # What qsweep may not read, the user's code cannot read either.
        entries = list(os.scandir(folder))
    for entry in entries:
        if entry.path in left_out or _TOOL_FILES.match(entry.name):
            continue
        if is_project and is_of_tools(Path(entry.path), project):
            continue
        with suppress(OSError):
            is_folder = entry.is_dir()
            if any(rules.lists(entry.path, is_folder) for rules in ignored):
                continue
            if is_folder:
                yield from _walk(entry.path, project, ignored, left_out, ancestors | {real})
            elif entry.is_file() and _may_be_data(entry):
                # On Windows, an entry's own status lacks the inode.
                yield entry.path, os.stat(entry.path)  # noqa: PTH116


def _may_be_data(entry: os.DirEntry[str]) -> bool:
    if _NOT_DATA.match(entry.name):
        return False
    if entry.name.endswith("-wal"):
        return entry.stat().st_size > 0  # Whoever reads an SQLite database makes an empty one.
    if entry.name.endswith((".yaml", ".yml")):
        is_large = entry.stat().st_size > MAX_PARAMS_BYTES
        return is_large or not _holds_params(Path(entry.path).read_bytes())
    if entry.name.endswith(".onnx"):
        return EXPORT_MARK.encode() not in Path(entry.path).read_bytes()
    return True


# Parsing is slow, and the project's files are listed again after each run.
@lru_cache(maxsize=1024)
def _holds_params(content: bytes) -> bool:
    """Whether every section and key at the top of a YAML file is one of qsweep's."""
    with suppress(Exception):
        sections = YAML(typ="safe").load(content)
        sections.pop("format_version", None)
        for name, keys in sections.items():
            section = getattr(Config(), name)
            if not set(keys or ()) <= type(section).model_fields.keys():
                return False
        return bool(sections)
    return False


def folded(digests: Mapping[str, str]) -> dict[str, str]:
    """Digests by file name, in which a folder of very many files is one entry that ends in `/`."""
    sizes = Counter(name.rpartition("/")[0] for name in digests)
    totals: Counter[str] = Counter()
    for folder, size in sizes.items():
        for outer in _folders_around(f"{folder}/"):
            totals[outer] += size
    # Each folder's files join the outermost folder around them that has too many, if any has.
    group_of = {}
    for folder in sizes:
        around = _folders_around(f"{folder}/")
        too_large = (outer for outer in around if totals[outer] > MAX_NAMED_FILES)
        group_of[folder] = next(too_large, None)
    groups: dict[str, list[tuple[str, str]]] = {}
    entries = {}
    for name, file_digest in sorted(digests.items()):
        group = group_of[name.rpartition("/")[0]]
        if group:
            groups.setdefault(group, []).append((name, file_digest))
        else:
            entries[name] = file_digest
    return entries | {group: digest(files) for group, files in groups.items()}


def _folders_around(name: str) -> list[str]:
    """The folders that lead to a name, from the outermost, but for `/`, `~/` and `../`."""
    ends = (index + 1 for index, letter in enumerate(name) if letter == "/")
    return [name[:end] for end in ends if name[:end].strip("./~")]
