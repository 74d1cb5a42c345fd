"""The files, folders and environment variables that other people's code reads during a run.

Python's audit events report what is opened. Nothing reports a look at `os.environ`, or a test of
whether a path exists, so those are patched while a run is watched.
"""

import genericpath
import hashlib
import os
import site
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import platformdirs

from qsweep.pipeline.files import digest
from qsweep.pipeline.user_code.modules import is_users

Inputs = dict[str, str]
"""A digest or a version by kind and name, such as `file prices.csv` or `package scipy`."""

MISSING, CHANGING = "missing", "changed during the run"
EVENTS = {"open": "file", "sqlite3.connect": "file", "os.listdir": "folder", "os.scandir": "folder"}
CALLS_OTHERS = ("qsweep.envs.adapters.", "qsweep.envs.registry", "qsweep.models.torsos")
"""What a library opens below these modules, it opens for an environment or a torso."""
THREAD_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")
DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".feather", ".arrow", ".npy", ".npz", ".h5", ".hdf5")
"""Such a file is data even where libraries keep their caches and settings."""
PATH_TESTS = {name: getattr(genericpath, name) for name in ("exists", "isdir", "isfile")}
"""These call `os.stat`. From Python 3.12, the ones that `os.path` has on Windows do not."""
DEVICES = ("/dev", "/proc", "/sys")
OWN_ENTRIES = (".", "__pycache__", "outputs", "mlflow.db", "mlartifacts", "dvc.lock", "dvc_plots")
"""The starts of the names that come and go in a project's folder as qsweep and DVC work."""

_watchers: list["Watcher"] = []


def merged(reads: Iterable[Inputs]) -> Inputs:
    """Those of several runs. What they found in different states counts as `CHANGING`."""
    whole: Inputs = {}
    for name, found in (item for run_reads in reads for item in run_reads.items()):
        whole[name] = found if whole.get(name, found) == found else CHANGING
    return dict(sorted(whole.items()))


@cache
def variable_digest(name: str, value: str | None) -> str:
    """It is slow to work out, so that a secret cannot be found by trying many."""
    if value is None:
        return MISSING
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), 200_000).hex()[:20]


def folder_digest(path: str) -> str:
    with suppress(OSError):
        names = (entry.name for entry in Path(path).iterdir())
        return digest(sorted(name for name in names if not name.startswith(OWN_ENTRIES)))
    return MISSING


class FileDigests:
    """Reads a file again only once it has been written to."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], str] = {}

    def __call__(self, name: str) -> str:
        path = Path(name)
        with suppress(OSError):
            if path.is_file():
                found = path.stat()
                state = (name, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
                if state not in self._known:
                    with path.open("rb") as file:
                        self._known[state] = hashlib.file_digest(file, "sha256").hexdigest()[:20]
                return self._known[state]
        return MISSING


class Watcher:
    """Collects one run's `reads`. `current` gives the present digest of an input of any kind."""

    def __init__(self, current: Callable[[str], str], packages: set[str]) -> None:
        self._current, self._packages = current, packages
        """The installed packages that the params name count as a user's code here."""
        self._reads: Inputs = {}
        self._written: set[str] = set()
        self._began = time.time_ns()
        self._copying: tuple[int, int] | None = None

    @property
    def reads(self) -> Inputs:
        """So far. A file that is no longer what was read counts as `CHANGING`."""
        for name in [name for name in self._reads if name.startswith("file ")]:
            self.note(name)
        # A path that has come or gone meanwhile is the run's own, such as a folder for its logs.
        return {
            name: found
            for name, found in sorted(self._reads.items())
            if not name.startswith("path ") or found == self._current(name)
        }

    def take_over(self, reads: Mapping[str, str]) -> None:
        """Those from before a checkpoint."""
        self._reads |= reads

    def note(self, name: str) -> None:
        now = self._current(name)
        if self._reads.setdefault(name, now) != now and name.startswith("file "):
            self._reads[name] = CHANGING

    @contextmanager
    def watching(self) -> Iterator[None]:
        _install_hook()
        kind: Any = type(os.environ)
        get, iterate, stat = kind.__getitem__, kind.__iter__, os.stat

        def watched_stat(path: Any, **options: Any) -> os.stat_result:
            self.on_open("path", path, 0, sys._getframe(1))
            return stat(path, **options)

        def watched_get(environ: Any, name: str) -> str:
            self._on_variable(name, sys._getframe(1))
            return get(environ, name)

        def watched_iterate(environ: Any) -> Iterator[str]:
            self._on_variable(None, sys._getframe(1))
            return iterate(environ)

        kind.__getitem__, kind.__iter__, os.stat = watched_get, watched_iterate, watched_stat
        os.supports_follow_symlinks.add(watched_stat)  # `shutil` asks this before it calls one.
        path_tests = {name: getattr(os.path, name) for name in PATH_TESTS}
        vars(os.path).update(PATH_TESTS)
        _watchers.append(self)
        try:
            yield
        finally:
            vars(os.path).update(path_tests)
            _watchers.remove(self)
            os.supports_follow_symlinks.remove(watched_stat)
            kind.__getitem__, kind.__iter__, os.stat = get, iterate, stat

    def _on_variable(self, name: str | None, caller: FrameType) -> None:
        """A copy of the whole environment, as for a subprocess, reads no variable in particular."""
        frames = (frame for frame in _outwards(caller) if not _is_standard(frame))
        if (frame := next(frames, None)) and self._is_theirs(frame):
            place = (id(frame), frame.f_lasti)
            if name is None:
                self._copying = place
            elif place != self._copying:
                self.note(f"variable {os.fsdecode(name)}")

    def on_open(self, kind: str, target: Any, flags: int, caller: FrameType) -> None:
        if isinstance(target, int) or not (opener := self._opener(caller)):
            return
        if kind == "path" and opener != "user":
            return
        path = Path(os.path.abspath(os.fsdecode(target or ".")))  # noqa: PTH100 (DVC's links stay.)
        is_local = path.is_relative_to(here := Path.cwd()) and not path.is_relative_to(sys.prefix)
        ignored = DEVICES if opener == "user" else (*DEVICES, *_libraries_folders())
        if path.suffix in DATA_SUFFIXES and opener != "user":
            ignored = (*DEVICES, *site.getsitepackages())
        if not is_local and any(map(path.is_relative_to, ignored)):
            return
        name = f"{kind} {(path.relative_to(here) if is_local else path).as_posix()}"
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL):
            self._written.add(name)
            if self._reads.get(name) == MISSING:
                del self._reads[name]  # The run is filling a cache of its own.
        elif name not in self._written:
            self.note(name)
            # Another program, such as a simulator, may have written it for this run.
            if (
                kind == "file"
                and path.is_file()
                and self._began < path.stat().st_mtime_ns <= time.time_ns()
            ):
                self._reads[name] = CHANGING

    def _opener(self, caller: FrameType) -> str | None:
        """`user`, `library` for one that works for the user's code, or None for anything else."""
        through_library = False
        for frame in _outwards(caller):
            module = _module_of(frame)
            if module.startswith(("importlib._", "_frozen_importlib", "linecache")):
                return None
            if _is_users(frame):
                return "library" if through_library else "user"
            if self._is_theirs(frame) or (through_library and module in THREAD_POOLS):
                return "library"
            if module.startswith("qsweep."):
                return "library" if through_library and module.startswith(CALLS_OTHERS) else None
            through_library |= not _is_standard(frame)
        return None

    def _is_theirs(self, frame: FrameType) -> bool:
        return _module_of(frame).partition(".")[0] in self._packages or _is_users(frame)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _is_standard(frame: FrameType) -> bool:
    return _module_of(frame).partition(".")[0] in sys.stdlib_module_names


def _is_users(frame: FrameType) -> bool:
    return _is_users_module(_module_of(frame), frame.f_globals.get("__file__"))


_is_users_module = cache(is_users)


@cache
def _libraries_folders() -> tuple[str, ...]:
    """Where libraries keep fonts, settings and caches, which are no data of a task."""

    of_user = (
        platformdirs.user_cache_dir(),
        platformdirs.user_config_dir(),
        site.getusersitepackages(),
    )
    return sys.prefix, sys.base_prefix, "/etc", "/usr", *of_user


@cache
def _install_hook() -> None:
    """A hook cannot be removed, so there is one for all runs."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watchers and event in EVENTS:
            flags = arguments[2] if event == "open" else 0
            _watchers[-1].on_open(EVENTS[event], arguments[0], flags, sys._getframe(1))

    sys.addaudithook(hook)
