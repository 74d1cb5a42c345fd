"""The life of a new process: it takes on the caller's setting, makes one call, and ends."""

import atexit
import faulthandler
import gc
import importlib
import inspect
import io
import logging
import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import gymnasium

from qsweep.compiler import loaded_kernels
from qsweep.envs.adapters.randomness import seeded_entropy, shared_generators
from qsweep.errors import Interrupted, QsweepError
from qsweep.pipeline.user_code.caller import Caller, ForwardedLogs, Printed
from qsweep.pipeline.user_code.channel import Channel
from qsweep.pipeline.user_code.modules import LIBRARIES, importing_from, package_of
from qsweep.pipeline.user_code.program import Parcel, unpack
from qsweep.pipeline.user_code.results import pickled, sendable
from qsweep.pipeline.user_code.session import Session
from qsweep.pipeline.user_code.watcher import Watcher

WORTH_PRELOADING = (
    "torch",
    "numpy",
    "numba",
    "scipy",
    "pandas",
    "qsweep.models",
    "qsweep.pipeline.training",
    "qsweep.pipeline.evaluation",
    "qsweep.pipeline.task",
    "qsweep.pipeline.policy",
    "qsweep.pipeline.resume",
)
"""The packages that are slow to import, and do nothing as they load that depends on the task."""
SESSION = "session"
"""The placeholder in a pickled call for the `Session`, which stays in the calling process."""
READS = "reads"
"""The placeholder in a pickled call for the `Reads`, which stay in the calling process."""


class LoggerSetting(NamedTuple):
    """How one of the calling program's loggers is set up."""

    level: int
    propagates: bool
    has_handlers: bool


@dataclass(frozen=True)
class Request:
    """A call, and the setting of the program that asks for it."""

    call: bytes
    """The pickled function and its arguments."""
    seed: int
    modules: list[str]
    """The modules that the params name."""
    needs: tuple[str, ...]
    """The modules of qsweep's to import before the user's code."""
    libraries: set[str]
    """The packages that the user's code is known to import."""
    parcel: Parcel
    folder: Path
    search_path: list[str]
    """The caller's `sys.path`."""
    arguments: list[str]
    """The caller's `sys.argv`."""
    variables: dict[str, str]
    """The environment variables."""
    terminals: dict[str, bool]
    """Whether `stdout` and `stderr` are terminals."""
    loggers: dict[str, LoggerSetting]
    recursion_limit: int


@dataclass(frozen=True)
class Farewell:
    """What a process has learned that makes later ones start sooner."""

    modules: list[str]
    """The modules that it had to import, of those that are worth preloading."""
    kernels: list[bytes]
    """The pickled arguments of `load_kernel`, for each kernel that it had to load."""
    imported: set[str]
    """The packages that the user's code has imported."""


def _adopt_setting(request: Request, caller: Caller) -> None:
    """Take on the caller's folder, variables, paths, arguments, output streams and logging."""
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.variables)
    sys.path[:] = request.search_path
    sys.argv[:] = request.arguments
    importlib.invalidate_caches()
    for name, is_terminal in request.terminals.items():
        raw = io.BufferedWriter(Printed(caller, name, is_terminal))
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", line_buffering=True))
    sys.setrecursionlimit(request.recursion_limit)
    for name, setting in request.loggers.items():
        logger = logging.getLogger(name)
        logger.setLevel(setting.level)
        logger.propagate = setting.propagates
        if setting.has_handlers:
            logger.handlers = [ForwardedLogs(caller, name)]


@contextmanager
def _users_code(request: Request, caller: Caller) -> Iterator[None]:
    """Load the user's code, and watch it. What it draws as it loads is the same for every seed."""

    def ask_for(item: str) -> None:
        if item in request.parcel.digests:
            return
        if caller.is_in_fork:
            raise QsweepError(f"Only a forked process uses {item}. Import it at your module's top.")
        _leave(caller, "lacks", item)

    def source_of(module: str, file: Path) -> bytes:
        return file.read_bytes() if caller.is_in_fork else caller.ask("source", module, file)

    for module in request.needs:
        importlib.import_module(module)
    if "torch" in request.libraries:
        importlib.import_module("torch")  # Its generator can be seeded only once it is there.
    if "numba" in request.libraries:
        from qsweep.envs.adapters.compiled_randomness import seed_compiled_code

        seed_compiled_code(request.seed % 2**32)
    named_packages = set(map(package_of, request.modules)) - LIBRARIES
    watcher = Watcher(caller.ask, named_packages)
    caller.watcher = watcher
    watcher.imported |= named_packages | set(map(package_of, request.parcel.modules))
    watcher.start()
    with importing_from(source_of, any_thread=True), seeded_entropy():
        with shared_generators().seeded(0):
            try:
                specs = unpack(request.parcel, ask_for)
            except Exception as error:
                _leave(caller, "cannot load", repr(error))
            for module in request.modules:
                with suppress(Exception):  # Whoever needs the module says why it fails.
                    importlib.import_module(module)
            gymnasium.registry.update(specs)
        watcher.report_compiled_code()
        with shared_generators().seeded(request.seed):
            yield


class _CallUnpickler(pickle.Unpickler):
    """An unpickler that gives a call this process's session, and the caller's record of reads."""

    def __init__(self, call: bytes, caller: Caller) -> None:
        super().__init__(io.BytesIO(call))
        self._counterparts = {SESSION: Session(is_isolated=True), READS: caller}

    def persistent_load(self, name: Any) -> Any:
        return self._counterparts[name]


def _make_call(request: Request, caller: Caller) -> bytes:
    """Call the requested function, send on whatever it yields, and return its pickled result."""
    function, arguments = _CallUnpickler(request.call, caller).load()
    with _users_code(request, caller):
        result = function(*arguments)
        while inspect.isgenerator(result):
            try:
                caller.send("yield", pickled(next(result)))
            except StopIteration as end:
                result = end.value
        return pickled(result)


def _leave(caller: Caller, *message: Any) -> NoReturn:
    """Send a last message and end as Python would, but without its slow teardown of modules."""
    with suppress(ValueError):  # Only the main thread may set this.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(Exception):
        # Python would first tell the workers of any pool to end, and then wait for them.
        for process in multiprocessing.active_children():
            process.terminate()
        atexit._run_exitfuncs()
        for stream in gc.get_objects():
            if issubclass(type(stream), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
                with suppress(OSError, ValueError):
                    stream.flush()
    caller.send(*message)
    os._exit(0)


def _prepare_for_forks(channel: Channel) -> None:
    """Let a process that the user's code forks start as it would under plain Python."""
    if not hasattr(os, "register_at_fork"):
        return
    null_device = os.open(os.devnull, os.O_RDWR)
    descriptors = list(channel.descriptors())

    def after_fork() -> None:
        # An open channel would keep this process's death from being seen.
        for descriptor in descriptors:
            os.dup2(null_device, descriptor)
        # A pool ends its workers with this signal, and one that waits for a lock can miss a
        # handler that is written in Python.
        handler = signal.getsignal(signal.SIGTERM)
        if package_of(getattr(handler, "__module__", "")) == "qsweep":
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    os.register_at_fork(after_in_child=after_fork)


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    """Unwind the call, so that it closes its environments."""
    raise Interrupted(number)


def serve(channel: Channel) -> NoReturn:
    """Answer the one request that arrives on the channel."""
    channel.send("started", os.getpid())
    message = channel.receive()
    if message is None:
        os._exit(0)
    request: Request = pickle.loads(message[1])
    with suppress(Exception):
        faulthandler.enable()
    modules_before = set(sys.modules)
    kernels_before = loaded_kernels()
    _prepare_for_forks(channel)
    caller = Caller(channel)
    try:
        signal.signal(signal.SIGTERM, _stop)
        _adopt_setting(request, caller)
        result = _make_call(request, caller)
        caller.watcher.report_compiled_code()
    except BaseException as error:
        _leave(caller, "raise", pickled(sendable(error)))
    new_modules = [name for name in sys.modules if name not in modules_before]
    worth_preloading = [
        name
        for name in new_modules
        if name.startswith(WORTH_PRELOADING) and package_of(name) in LIBRARIES
    ]
    farewell = Farewell(
        modules=worth_preloading,
        kernels=[pickle.dumps(kernel) for kernel in loaded_kernels() - kernels_before],
        imported=caller.watcher.imported,
    )
    _leave(caller, "return", result, farewell)
