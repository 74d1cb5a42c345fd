"""The names under which files are recorded, which also hold in a copy of the project."""

import os
import re
import site
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

INSTALLED = "<installed>"
"""The start of the name of a file in `site-packages`, wherever that folder lies."""
MAX_PATH_LENGTH = 1024


class FileNames:
    """Translates between paths and the names under which files are recorded.

    A name is relative to the project, absolute, or begins with `~`, `$VARIABLE` or `INSTALLED`.
    """

    def __init__(self, project: Path, variables: Mapping[str, str]) -> None:
        self.project = project
        self._variables = variables

    @cached_property
    def _repository(self) -> Path:
        """The git repository around the project. A clone has all of it, wherever it lies."""
        around = (self.project, *self.project.parents)
        root = next((folder for folder in around if (folder / ".git").exists()), self.project)
        return self.project if Path.home().is_relative_to(root) else root

    @cached_property
    def _installed(self) -> list[Path]:
        return [Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())]

    def path_of(self, name: str) -> Path:
        """Where a name leads here. Links are not followed, since DVC and users repoint them."""
        first, _, rest = name.partition("/")
        if first == INSTALLED:
            paths = [folder / rest for folder in self._installed]
            return next(filter(Path.exists, paths), paths[0])
        if first == "~":
            return Path.home() / rest
        if first.startswith("$"):
            name = os.path.join(self._variables.get(first[1:], first), rest)  # noqa: PTH118
        return Path(os.path.normpath(self.project / name))

    def relative(self, path: Path) -> str:
        """The name of a path relative to the project, which cannot be mistaken for another kind."""
        try:
            name = Path(os.path.relpath(path, self.project)).as_posix()
        except ValueError:
            return path.as_posix()  # It is on another drive.
        return f"./{name}" if name.startswith(("$", "~", "<")) else name

    def names_of(self, path: Path, variables: Iterable[str], written_out: list[Path]) -> list[str]:
        """The names of a file that was opened by its absolute path.

        In a copy of the project, the code may open the same file or the one that lies alike to
        the copy. Where nothing shows which, both count.

        Args:
            variables: The environment variables that the code has read.
            written_out: The absolute paths that the params or the source hold.
        """
        for folder in self._installed:
            if path.is_relative_to(folder):
                return [f"{INSTALLED}/{path.relative_to(folder).as_posix()}"]
        names = []
        for variable in variables:
            folder = Path(self._variables.get(variable, ""))
            if folder.is_absolute() and len(folder.parts) > 1 and path.is_relative_to(folder):
                names.append(Path(f"${variable}", path.relative_to(folder)).as_posix())
        fixed = self._fixed(path)
        if any(map(path.is_relative_to, written_out)):
            names.append(fixed)
        if path.is_relative_to(self._repository):
            return [*names, self.relative(path)]
        if fixed.startswith("~/."):
            return names or [fixed]
        return names or [fixed, self.relative(path)]

    def _fixed(self, path: Path) -> str:
        """The name that does not depend on where the project lies: from `~`, or else absolute."""
        if len(Path.home().parts) > 1 and path.is_relative_to(Path.home()):
            return Path("~", path.relative_to(Path.home())).as_posix()
        return path.as_posix()

    def written_out(self, strings: Iterable[str]) -> list[Path]:
        """The absolute paths among some strings, but for those as short as `/tmp`."""
        texts = (
            text for text in _path_like(strings) if text.startswith(("~/", "/")) or ":" in text
        )
        paths = (Path(os.path.expanduser(text)) for text in texts)  # noqa: PTH111 (It never raises.)
        return [path for path in paths if path.is_absolute() and len(path.parts) > 2]

    def existing(self, strings: Iterable[str], folders: Iterable[Path]) -> dict[str, Path]:
        """The files and folders that some strings name, from the project or from these folders.

        A folder around the project or the home folder is left out, since `/` and `..` are more
        often parts of a path than the place of its data.
        """
        paths = {}
        starts = list(dict.fromkeys([self.project, *folders]))
        for text in _path_like(strings):
            given = Path(os.path.expanduser(text))  # noqa: PTH111
            bases = [self.project] if given.is_absolute() else starts
            for start in bases:
                path = Path(os.path.normpath(start / given))
                with suppress(OSError, ValueError):
                    if path.exists() and self.may_hold_data(path):
                        name = self._fixed(path) if given.is_absolute() else self.relative(path)
                        paths[name] = path
        return paths

    def may_hold_data(self, path: Path) -> bool:
        """Whether a path is neither the system's nor a folder around the project or the home."""
        if self.project.is_relative_to(path) or Path.home().is_relative_to(path):
            return False
        return path.is_relative_to(self.project) or not is_of_system(path)


def is_of_system(path: Path) -> bool:
    """Whether a path holds devices, programs or their temporary files, and no data of a task."""
    trees = ("/dev", "/proc", "/sys", "/run", "/bin", "/sbin", "/lib", "/lib64", "/usr/bin")
    # A path below one of these may still hold data.
    exact = ("/tmp", "/var", "/var/tmp", "/usr", "/usr/local", "/usr/lib", "/etc", "/opt")
    return path.as_posix() in exact or any(map(path.is_relative_to, trees))


def _path_like(strings: Iterable[str]) -> Iterator[str]:
    """Each string, and the paths that it may hold as a command, a URI or a pattern."""
    for text in strings:
        if 0 < len(text) <= MAX_PATH_LENGTH and "\0" not in text:
            yield text
            for word in re.split(r"""[\s'"=,;()?]+""", text):
                path = re.sub(r"^(file:(//)?|sqlite:///)", "", word)
                # Of a glob or a format string, only the folders before the first wildcard count.
                path = re.sub(r"[^/\\]*[*{%].*", "", path)
                if path != text and re.search(r"[/\\.]\w|\w[/\\]", path):
                    yield path
