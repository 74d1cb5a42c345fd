"""Watching what a user's code reads and writes, from inside the process that runs it.

Python's audit events report what is opened or started. Nothing reports a look at `os.environ`, a
test of whether a path exists or an import of what is loaded already, so those are patched.
"""

import builtins
import genericpath
import importlib
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto
from functools import wraps
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from qsweep.pipeline.user_code.inputs import ALL_VARIABLES, ARGUMENTS, describes_session
from qsweep.pipeline.user_code.modules import (
    LIBRARIES,
    is_users_namespace,
    package_of,
    with_packages,
)

READ_THROUGH_PYTHON = {"qsweep", "numpy", "torch", "numba", "llvmlite", "cloudpickle"}
"""The compiled packages that have Python open or test each file that they read."""
CALLS_OTHERS = (
    "qsweep.envs.adapters.",
    "qsweep.envs.construction",
    "qsweep.envs.registry",
    "qsweep.models.torsos",
)
"""The modules of qsweep's below which a library opens files for an environment or a torso."""
IMPORTS = (
    "importlib._bootstrap",
    "_frozen_importlib",
    "zipimport",
    "qsweep.pipeline.user_code.modules",
)
"""The modules that carry out an import."""
LOOK_AT_CODE = {
    "inspect",
    "importlib.metadata",
    "importlib_metadata",
    "platform",
    "ctypes.util",
    "uuid",
    "tempfile",
    "numba.core",
}
"""The modules whose reads tell them about the program and the machine, and not about the task."""
STARTS_A_PROGRAM = {"subprocess.Popen": 1, "os.system": 0, "os.posix_spawn": 1, "os.exec": 1}
"""The audit events that start a program, each with the index of the command in its arguments."""
UNSEEN_MODULES = ("multiprocessing", "dbm", "shelve", "tkinter")
"""The standard modules through which code can read without being watched."""
WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
"""The flags of `open`, any of which shows that a file is opened to be written."""
DEVICES = ("/dev", "/proc", "/sys")
SYSTEM_FOLDERS = ("/etc", "/usr/lib", "/usr/bin", "/usr/share/fonts", "/usr/share/zoneinfo")


class Reader(Enum):
    """The code on whose behalf something is read."""

    USER = auto()
    """The user's code, or an installed package that the params name."""
    PACKAGE = auto()
    """Another installed package, for the user's code."""
    IMPORT = auto()
    """Such a package, as it is imported."""
    LIBRARY = auto()
    """One of qsweep's own libraries, for the user's code."""


class Watcher:
    """Reports each input once, as a call of the method of `Reads` that records it.

    Args:
        report: The function to call with that method's name and arguments.
        named_packages: The packages that the params name, which count as the user's code.
    """

    def __init__(self, report: Callable[..., object], named_packages: Collection[str]) -> None:
        self._send = report
        self._named_packages = named_packages
        self._project = Path.cwd()
        self._process = os.getpid()
        self._reported: set[tuple[Any, ...]] = set()
        self._busy = threading.local()
        self.imported: set[str] = set()
        """The packages that the user's code, or a package on its behalf, has imported."""
        self._compiled: set[str] = set()

    def _report(self, *call: Any) -> None:
        if call not in self._reported and os.getpid() == self._process:
            self._reported.add(call)
            self._send(*call)

    def report_compiled_code(self) -> None:
        """Report any package in use that could open a file without Python seeing it."""
        packages = self.imported - READ_THROUGH_PYTHON - sys.stdlib_module_names
        # What the fork server has loaded raised no event here.
        for name, module in list(sys.modules.items()):
            if package_of(name) in packages:
                self._note_file(name, getattr(module, "__dict__", {}).get("__file__"))
        compiled = (packages & self._compiled) | self.imported.intersection(UNSEEN_MODULES)
        if compiled:
            self._report("note_unseen", min(compiled))

    def _note_file(self, module: str, file: Any) -> None:
        if isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES)):
            self._compiled.add(package_of(module))

    def start(self) -> None:
        """Watch for as long as this process lives."""
        sys.addaudithook(self._on_event)
        self._watch_variables()
        self._watch_arguments()
        self._watch_path_tests()
        builtins.__import__ = self._watched(builtins.__import__, self._on_import)
        importlib.import_module = self._watched(importlib.import_module, self._on_import)

    def _watch_variables(self) -> None:
        environ: Any = type(os.environ)
        environ.__getitem__ = self._watched(environ.__getitem__, self._on_variable)
        environ.__iter__ = self._watched(environ.__iter__, self._on_all_variables)

    def _watch_arguments(self) -> None:
        """Replace `sys.argv` by a list that reports any look at it."""
        looks = ("__getitem__", "__iter__", "__len__", "__contains__")
        methods = {name: self._watched(getattr(list, name), self._on_arguments) for name in looks}
        watched_list = type("list", (list,), methods)
        sys.argv = watched_list(sys.argv)

    def _watch_path_tests(self) -> None:
        for name in ("stat", "lstat", "access", "readlink"):
            original = getattr(os, name)
            observe = self._on_link if name == "readlink" else self._on_test
            watched = self._watched(original, observe)
            setattr(os, name, watched)
            # `shutil` asks these sets what a function can do.
            for abilities in (os.supports_follow_symlinks, os.supports_dir_fd, os.supports_fd):
                if original in abilities:
                    abilities.add(watched)
        # From Python 3.12, these do not call `os.stat` on Windows.
        for name in ("exists", "isdir", "isfile"):
            setattr(os.path, name, getattr(genericpath, name))
        if sys.platform == "win32":
            os.path.realpath = self._watched(os.path.realpath, self._on_link)

    def _watched(self, function: Any, observe: Callable[..., None]) -> Any:
        """Wrap a function so that `observe` first gets the calling frame and the arguments."""

        @wraps(function)
        def watched(*arguments: Any, **options: Any) -> Any:
            if arguments and options.get("dir_fd") is None:
                self._observe(observe, sys._getframe(1), *arguments)
            return function(*arguments, **options)

        return watched

    def _observe(self, observe: Callable[..., None], *arguments: Any) -> None:
        """Call an observer unless one is running, as the watcher's own reads must not count."""
        if not getattr(self._busy, "flag", False):
            self._busy.flag = True
            try:
                observe(*arguments)
            finally:
                self._busy.flag = False

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._EVENTS:
            self._observe(self._EVENTS[event], self, sys._getframe(1), event, *arguments)

    def _on_open(self, caller: FrameType, event: str, path: Any, mode: Any, flags: int) -> None:
        if flags & WRITING:
            self._on_path(caller, "write", path)
        if flags & os.O_RDWR and flags & os.O_APPEND:
            self._on_path(caller, "log", path)
        elif not flags & WRITING:
            self._on_path(caller, "file", path)

    def _on_load(self, caller: FrameType, event: str, module: str, file: Any, *_: Any) -> None:
        self._note_file(module, file)

    def _on_rename(self, caller: FrameType, event: str, source: Any, path: Any, *_: Any) -> None:
        self._on_path(caller, "write", path)

    def _on_listing(self, caller: FrameType, event: str, path: Any) -> None:
        self._on_path(caller, "folder", path or ".")

    def _on_test(self, caller: FrameType, path: Any, *_: Any) -> None:
        # Resolving a path tests each folder on the way to it.
        if not caller.f_code.co_name.endswith("realpath"):
            self._on_path(caller, "path", path)

    def _on_link(self, caller: FrameType, path: Any, *_: Any) -> None:
        if os.path.islink(path):  # noqa: PTH114
            self._on_path(caller, "link", path)

    def _on_database(self, caller: FrameType, event: str, database: Any) -> None:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            name = url2pathname(urlsplit(name).path)
        if self._reader(caller):
            self._report("note_unseen", "sqlite3")
        # The project's own files count anyway, and a database there may be the run's log.
        if name not in ("", ":memory:") and not Path(name).resolve().is_relative_to(self._project):
            self._on_path(caller, "file", name)
            self._on_path(caller, "file", f"{name}-wal")

    def _on_fork(self, caller: FrameType, event: str, *_: Any) -> None:
        if self._reader(caller) not in (None, Reader.LIBRARY):
            self._report("note_unseen", "a subprocess")

    def _on_shared_library(self, caller: FrameType, event: str, name: Any) -> None:
        reader = self._reader(caller)
        is_installed = "site-packages" in str(name) or not os.path.dirname(str(name))  # noqa: PTH120
        if reader and not (reader is Reader.LIBRARY and is_installed):
            self._report("note_unseen", "ctypes")
        if reader is Reader.USER or (reader and not is_installed):
            self._report("note", ALL_VARIABLES)  # It may ask the C library for any of them.

    def _on_arguments(self, caller: FrameType, arguments: Any, *_: Any) -> None:
        if self._reader(caller) in (Reader.USER, Reader.PACKAGE):
            self._report("note", ARGUMENTS)

    def _on_program(self, caller: FrameType, event: str, *arguments: Any) -> None:
        if self._reader(caller) not in (Reader.USER, Reader.PACKAGE):
            return
        command = arguments[STARTS_A_PROGRAM[event]]
        words = command if isinstance(command, list | tuple) else [command]
        self._report("note", ALL_VARIABLES)  # The program gets them all.
        self._report("note_unseen", "a subprocess")
        self._report("note_command", tuple(map(os.fsdecode, words)))

    _EVENTS: dict[str, Callable[..., None]] = {  # noqa: RUF012
        "open": _on_open,
        "import": _on_load,
        "os.rename": _on_rename,
        "os.listdir": _on_listing,
        "os.scandir": _on_listing,
        "sqlite3.connect": _on_database,
        "ctypes.dlopen": _on_shared_library,
        "os.fork": _on_fork,
        "_winapi.CreateProcess": _on_fork,
        **dict.fromkeys(STARTS_A_PROGRAM, _on_program),
    }

    def _on_path(self, caller: FrameType, kind: str, target: Any) -> None:
        """Report a use of a path. `kind` is `write`, or one that `Reads.note_path` takes."""
        if not isinstance(target, str | bytes | os.PathLike):
            return
        reader = self._reader(caller)
        if not reader:
            return
        given = os.fsdecode(target)
        path = Path(os.path.abspath(given))  # noqa: PTH100 (DVC's links must not be followed.)
        if "\0" in given or not self._may_be_data(path, reader):
            return
        # A traceback or a warning quotes its line of code.
        if (path.suffix == ".py" or "<" in given) and _passes_through(caller, ["linecache"]):
            return
        is_relative = not Path(given).is_absolute() and Path.cwd() == self._project
        if kind == "write":
            self._report("note_write", path, is_relative)
            return
        # A library may test a file in Python, and then read it in compiled code.
        if kind == "path" and reader is not Reader.USER and path.is_file():
            kind = "file"
        self._report("note_path", kind, path, is_relative)

    def _may_be_data(self, path: Path, reader: Reader) -> bool:
        if "__pycache__" in path.parts or any(map(path.is_relative_to, DEVICES)):
            return False
        if "site-packages" in path.parts:
            # A package's version stands for its own files, but a task's package is often edited.
            inside = path.parts[path.parts.index("site-packages") + 1 :]
            return reader is Reader.USER and bool(inside) and inside[0] not in LIBRARIES
        is_pythons = any(path.is_relative_to(prefix) for prefix in _python_folders())
        if reader is Reader.USER or (path.is_relative_to(self._project) and not is_pythons):
            return True
        is_matplotlibs = any(part.endswith("matplotlib") for part in path.parts)
        return not (is_pythons or is_matplotlibs or any(map(path.is_relative_to, SYSTEM_FOLDERS)))

    def _on_variable(self, caller: FrameType, environ: Any, name: Any) -> None:
        if ("note", ALL_VARIABLES) in self._reported or not isinstance(name, str | bytes):
            return
        name = os.fsdecode(name)
        reader = self._reader(caller)
        if reader is Reader.USER:
            # `~` is recorded as such, so a colleague's home folder is as good as this one.
            is_path_module = _module_of(caller) in ("posixpath", "ntpath")
            counts = not (is_path_module and describes_session(name))
            counts &= not _passes_through(caller, ("pathlib", "shutil", "subprocess", "gettext"))
        else:
            counts = reader in (Reader.PACKAGE, Reader.IMPORT) and not describes_session(name)
        if counts:
            self._report("note", f"variable {name}")

    def _on_all_variables(self, caller: FrameType, environ: Any) -> None:
        if self._reader(caller) in (Reader.USER, Reader.PACKAGE):
            self._report("note", ALL_VARIABLES)

    def _on_import(self, caller: FrameType, name: str, *others: Any) -> None:
        importer = package_of(_module_of(caller))
        if importer in LIBRARIES and package_of(name) == importer:
            return  # PyTorch does that in every backward pass.
        # After the name, `__import__` takes globals, locals, fromlist and level.
        is_relative = len(others) == 4 and others[3] > 0
        if is_relative or importer in READ_THROUGH_PYTHON or importer in sys.stdlib_module_names:
            return
        if importer in LIBRARIES and package_of(name) in sys.stdlib_module_names:
            return
        if package_of(name) not in self.imported and self._reader(caller):
            self.imported.add(package_of(name))

    def _reader(self, caller: FrameType) -> Reader | None:
        """The code on whose behalf the caller reads, or None if the read is not the task's."""
        packages: set[str] = set()
        is_importing = False
        for frame in _outwards(caller):
            module = _module_of(frame)
            package = package_of(module)
            if is_users_namespace(frame.f_globals) or package in self._named_packages:
                break
            if not LOOK_AT_CODE.isdisjoint(with_packages(module)):
                return None
            # `pkgutil.get_data` reads a data file through a module's loader.
            if module.startswith(IMPORTS) and frame.f_code.co_name != "get_data":
                if not packages:
                    return None  # Python is loading code.
                if packages & LIBRARIES:
                    return None  # The fork server may have loaded that library unwatched.
                is_importing = True
            elif package == "qsweep":
                if packages and module.startswith(CALLS_OTHERS):
                    break
                return None
            elif package not in sys.stdlib_module_names:
                packages.add(package)
        # Without a frame of the user's or of qsweep's, this is a thread that works for the user.
        if is_importing:
            return Reader.IMPORT
        if not packages:
            return Reader.USER
        return Reader.LIBRARY if packages & LIBRARIES else Reader.PACKAGE


def _python_folders() -> list[str]:
    """Where Python itself is installed, unless that is the system's own prefix."""
    return [prefix for prefix in (sys.prefix, sys.base_prefix) if not prefix.startswith("/usr")]


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame and those of its callers, innermost first, leaving out this module's own."""
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _passes_through(caller: FrameType, modules: Collection[str]) -> bool:
    """Whether one of these standard modules stands between the caller and the user's code."""
    for frame in _outwards(caller):
        package = package_of(_module_of(frame))
        if package not in sys.stdlib_module_names or package in modules:
            return package in modules
    return False


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__") or "")
