"""The present state of whatever a user's code may read, for comparing with what a run has read."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from qsweep.files import digest, slow_digest
from qsweep.pipeline.user_code.file_digests import MISSING, FileDigests, last_change
from qsweep.pipeline.user_code.file_names import FileNames
from qsweep.pipeline.user_code.modules import Sources, file_of, meaning_of
from qsweep.pipeline.user_code.own_writes import OwnWrites, redirected_output
from qsweep.pipeline.user_code.project_files import TooManyFiles, files_under, folded, is_of_tools

Inputs = dict[str, str]
"""A digest or a version for each input, whose name is its kind and then what it is.

- `file prices.csv`: a file's content.
- `code shop`: the source of a module that is imported from its file.
- `value __main__:Shop`: a class, function or module of the calling program, as it is pickled.
- `variable DATA_DIR`: an environment variable.
- `package scipy`: an installed version.

`InputStates.current` knows the rarer kinds.
"""

CHANGING = "changed during the run"
"""The digest of an input that had more than one state. It never counts as unchanged."""
ALL_VARIABLES = "the environment variables"
ARGUMENTS = "the program's arguments"
UNSEEN = "unseen reads"
"""The entry of a run's inputs that names the means by which its code could read unseen."""
POSSIBLE = "possible input "
"""The kind of a file that code which reads unseen may have read."""
SHELL_VARIABLES = (
    "_",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "PS1",
    "HOME",
    "USERPROFILE",
    "DISPLAY",
    "WINDOWID",
    "STY",
    "COLUMNS",
    "LINES",
    "COLORTERM",
    "LS_COLORS",
    "GPG_TTY",
    "MAKEFLAGS",
    "MAKELEVEL",
    "MFLAGS",
)
SESSION_PREFIXES = (
    "DVC_",
    "MLFLOW_",
    "QSWEEP_",
    "RAY_",
    "SLURM_",
    "SSH_",
    "TERM",
    "TMUX",
    "XDG_",
    "DBUS_",
    "VSCODE_",
    "JPY_",
    "ITERM_",
    "GNOME_",
    "WT_",
    "SDL_",
    "PYGAME_",
    "KMP_",
)


def describes_session(variable: str) -> bool:
    """Whether a variable differs from one terminal, job or DVC stage to the next."""
    return variable in SHELL_VARIABLES or variable.startswith(SESSION_PREFIXES)


def merged(reads: Iterable[Inputs]) -> Inputs:
    """The reads of several runs. What they found in different states counts as `CHANGING`."""
    combined: Inputs = {}
    for run_reads in reads:
        for name, recorded in run_reads.items():
            is_alike = combined.get(name, recorded) == recorded or name == UNSEEN
            combined[name] = recorded if is_alike else CHANGING
    return dict(sorted(combined.items()))


@dataclass(frozen=True)
class Mentions:
    """The strings of some params and their code, any of which may name a path."""

    strings: frozenset[str] = frozenset()
    folders: frozenset[Path] = frozenset()
    """The folders of the user's modules, from which a path may start."""
    of_conditions: frozenset[str] = frozenset()
    """The strings in `evaluate.conditions`. Their files count only if `strings` name them too."""


class InputStates:
    """One command's view of the files, variables and modules that runs read."""

    def __init__(self, project: Path, sources: Sources) -> None:
        self.project = project
        self._sources = sources
        self._variables = dict(os.environ)
        self.names = FileNames(project, self._variables)
        self._digests = FileDigests(project)
        self._listings: dict[tuple[Mentions, tuple[str, ...]], Inputs] = {}
        self._after_probe: dict[str, str] = {}
        self._lock = threading.Lock()

    @cached_property
    def own_writes(self) -> OwnWrites:
        """The record of the files that the user's code writes.

        Ask for it before any of that code runs, so that it sees the user's own edits.
        """
        return OwnWrites(self.project, self._digests)

    def close(self) -> None:
        """Save the digests and the record of writes for later commands."""
        self._digests.save()
        if "own_writes" in vars(self):
            self.own_writes.close()

    def current(self, name: str) -> str:
        """The present digest of an input."""
        if name == ALL_VARIABLES:
            kept = [
                (variable, value)
                for variable, value in self._variables.items()
                if not describes_session(variable)
            ]
            return slow_digest(name, digest(sorted(kept)))
        if name == ARGUMENTS:
            return slow_digest(name, digest(sys.argv[1:]))
        kind, _, subject = name.partition(" ")
        if kind == "variable":
            # Windows ignores the case of a name, and Python lists them all in capitals there.
            value = self._variables.get(subject.upper() if sys.platform == "win32" else subject)
            return MISSING if value is None else slow_digest(subject, value)
        with suppress(OSError, ValueError):
            if kind == "code":
                file = file_of(subject)
                return meaning_of(self._sources(file)) if file else MISSING
            return self._current_on_disk(name, kind)
        return MISSING

    def _current_on_disk(self, name: str, kind: str) -> str:
        """The present digest of an input whose name holds a path."""
        path = self.names.path_of(name.removeprefix(POSSIBLE).removeprefix(f"{kind} "))
        if kind == "source":
            return meaning_of(self._sources(path))
        if kind == "log":
            return self.own_writes.digests.get(str(path)) or self._digests(str(path))
        if kind == "link":
            return digest(self.names.relative(path.resolve()))
        if kind == "path":
            return "folder" if path.is_dir() else f"{path.stat().st_size} bytes"
        if kind == "folder":
            return digest(sorted(entry.name for entry in path.iterdir() if self._is_listed(entry)))
        if name.startswith(POSSIBLE) and name.endswith("/"):
            return self._folded(name.removeprefix(POSSIBLE), path).get(name, MISSING)
        if path.name.endswith("-wal") and not path.stat().st_size:
            return MISSING  # Whoever reads an SQLite database makes an empty one.
        return self._digests(str(path))

    def is_own_write(self, name: str) -> bool:
        """Whether an input is a possible one that the user's code writes itself."""
        path = self.names.path_of(name.removeprefix(POSSIBLE))
        return name.startswith(POSSIBLE) and str(path) in self.own_writes.digests

    def _is_listed(self, entry: Path) -> bool:
        """Whether an entry counts in its folder's listing, as neither a run's nor a tool's own."""
        is_written = self.own_writes.digests.get(str(entry)) == MISSING
        return not (is_written or is_of_tools(entry, self.project))

    def present(self, reads: Mapping[str, str], mentions: Mentions) -> Inputs:
        """The same inputs as they are now, and any possible input that has been added since."""
        listing = self.possible_inputs(mentions, reads) if UNSEEN in reads else {}
        present = {}
        for name, recorded in reads.items():
            if name == UNSEEN:
                present[name] = recorded
            else:
                present[name] = listing.get(name) or self.current(name)
        return dict(sorted((present | listing).items()))

    def changes(self, reads: Mapping[str, str], mentions: Mentions) -> list[str]:
        """The names of the inputs that are no longer as a run found them."""
        listing = self.possible_inputs(mentions, reads) if UNSEEN in reads else {}
        changed = []
        for name, now in self.present(reads, mentions).items():
            # A file that is still there has been exempted since, as by `.dvcignore`.
            is_exempt = name.startswith(POSSIBLE) and name not in listing and now != MISSING
            if not is_exempt and (reads.get(name) != now or now == CHANGING):
                changed.append(name)
        return changed

    def possible_inputs(
        self, mentions: Mentions, reads: Iterable[str], since: int | None = None
    ) -> Inputs:
        """The project's files, and those at any path that is mentioned or that a variable holds.

        Args:
            reads: The names of what the code was seen to read.
            since: A time in nanoseconds. If it is given, the files are listed again, and any that
                was written later counts as `CHANGING`.
        """
        variables = tuple(sorted(variables_among(reads)))
        with self._lock:
            if since is None and (mentions, variables) in self._listings:
                return self._listings[mentions, variables]
            try:
                files = self._possible_files(mentions, variables)
            except TooManyFiles:
                return {f"{POSSIBLE}./": CHANGING}
            digests = {name: self._as_input(*file) for name, file in files.items()}
            listing = _as_inputs(digests)
            self._listings[mentions, variables] = listing
        newer = [name for name, file in files.items() if since and self._is_newer(*file, since)]
        return listing | {_entry_of(name, listing): CHANGING for name in newer}

    def _is_newer(self, path: str, status: os.stat_result, since: int) -> bool:
        if path in self.own_writes.digests or not since < last_change(status) <= time.time_ns():
            return False
        # A file that was only touched is as good as it was.
        return self._after_probe.get(path) != self._digests(path, status)

    def note_probe(self, began: int) -> None:
        """Count the project's files that were written during a probe as the environment's own.

        Args:
            began: When the probe's process started, in nanoseconds since the epoch.
        """
        with suppress(TooManyFiles):
            for path, status in files_under(self.project, self.project).items():
                if began < status.st_mtime_ns <= time.time_ns():
                    self.own_writes.add(path)
                elif path not in self.own_writes.digests:
                    self._after_probe.setdefault(path, self._digests(path, status))

    def _possible_files(
        self, mentions: Mentions, variables: Iterable[str]
    ) -> dict[str, tuple[str, os.stat_result]]:
        """The absolute path and status of each possible input, by its name."""
        of_conditions = self.names.existing(mentions.of_conditions, ()).values()
        left_out = set(map(str, of_conditions))
        named = self.names.existing(mentions.strings, mentions.folders)
        for variable in variables:
            for path in self.names.existing([self._variables.get(variable, "")], ()).values():
                if path == self.names.path_of(f"${variable}"):
                    named[f"${variable}"] = path
        files = _by_name("", self.project, files_under(self.project, self.project, left_out))
        listed = {path for path, _ in files.values()}
        for name, top in sorted(named.items()):
            is_inside = top.is_relative_to(self.project) and name == self.names.relative(top)
            # The walk above has been through it, unless that left out a condition's files.
            is_walked = str(top) in listed or (top.is_dir() and not left_out)
            if not (is_inside and (is_walked or is_of_tools(top, self.project))):
                files |= _by_name(name, top, files_under(top, self.project))
        printed_into = redirected_output()
        for file, status in files.values():
            if (status.st_dev, status.st_ino) in printed_into:
                self.own_writes.add(file)
        return files

    def _as_input(self, path: str, status: os.stat_result) -> str:
        return self.own_writes.digests.get(path) or self._digests(path, status)

    def _folded(self, name: str, folder: Path) -> Inputs:
        files = _by_name(name.rstrip("/"), folder, files_under(folder, self.project))
        return _as_inputs({name: self._as_input(*file) for name, file in files.items()})


def variables_among(names: Iterable[str]) -> list[str]:
    """The environment variables among the names of some inputs."""
    return [name.removeprefix("variable ") for name in names if name.startswith("variable ")]


def _by_name(
    name: str, top: Path, files: Mapping[str, os.stat_result]
) -> dict[str, tuple[str, os.stat_result]]:
    """The path and status of each file under `top`, by a name that begins with `top`'s `name`."""
    start = len(str(top).rstrip(os.sep))
    named = {}
    for path, status in files.items():
        rest = path[start:].replace(os.sep, "/")
        file_name = name + rest if name else rest[1:]
        named[file_name] = path, status
    return named


def _as_inputs(digests: Mapping[str, str]) -> Inputs:
    """The entries of a run's inputs for these digests of possible inputs."""
    present = {name: value for name, value in digests.items() if value != MISSING}
    return {POSSIBLE + name: value for name, value in folded(present).items()}


def _entry_of(name: str, listing: Inputs) -> str:
    """The entry that stands for a file, which may be that of a folder around it."""
    entry = POSSIBLE + name
    for listed in listing:
        if listed.endswith("/") and entry.startswith(listed):
            return listed
    return entry
