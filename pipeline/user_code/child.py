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
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, NoReturn

import gymnasium
import numpy as np

from qsweep.compiler import loaded_kernels
from qsweep.envs.adapters.randomness import seeded_entropy, shared_generators
from qsweep.errors import Interrupted, QsweepError, as_failure, without_secrets
from qsweep.pipeline.user_code.channel import Channel
from qsweep.pipeline.user_code.modules import LIBRARIES, importing_from, package_of
from qsweep.pipeline.user_code.program import Parcel, unpack
from qsweep.pipeline.user_code.session import Session, current_reads, using
from qsweep.pipeline.user_code.watcher import Watcher

WORTH_PRELOADING = (
    *("torch", "numpy", "numba", "scipy", "pandas"),
    *("qsweep.models", "qsweep.pipeline.training"),
)
"""These are slow to import, and do nothing as they load that depends on the task."""
IN_A_SPACE = (type(None), int, float, str, tuple, dict, np.ndarray, np.generic, np.dtype)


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
    libraries: set[str]
    parcel: Parcel
    folder: Path
    search_path: list[str]
    arguments: list[str]
    variables: dict[str, str]
    terminals: dict[str, bool]
    """Whether `stdout` and `stderr` are terminals."""
    loggers: dict[str, LoggerSetting]
    recursion_limit: int


@dataclass(frozen=True)
class Farewell:
    """What a process has learned that makes later ones start sooner."""

    modules: list[str]
    kernels: list[bytes]
    imported: set[str]
    """The packages that the user's code has imported."""


class _Caller:
    """The process that has asked for the call. It answers questions, and may say stop."""

    def __init__(self, channel: Channel) -> None:
        self.send = channel.send
        self._process = os.getpid()
        self._channel = channel
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._lock = threading.RLock()
        self.watcher: Watcher
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_in_fork(self) -> bool:
        """Whether this is a fork of the user's making, which the caller cannot hear."""
        return os.getpid() != self._process

    def _listen(self) -> None:
        while message := self._channel.receive():
            if message[0] == "stop":
                # A Windows process can send a signal only to itself.
                signal.raise_signal(signal.SIGTERM)
            else:
                self._answers.put(message[1])
        # At once: the caller's lock has gone with it, and a new command may want the checkpoints.
        os._exit(0)

    def ask(self, *question: Any) -> Any:
        with self._lock:
            self.send("ask", *question)
            answer = self._answers.get()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def result(self) -> dict[str, str]:
        """The reads so far, as `Reads.result` gives them."""
        self.watcher.report_compiled_code()
        return self.ask("result")


class _Printed(io.RawIOBase):
    """Hands what is printed to the caller, whose own streams may be those of a notebook."""

    def __init__(self, caller: _Caller, name: str, is_terminal: bool) -> None:
        self._caller = caller
        self._name = name
        self._is_terminal = is_terminal

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._is_terminal

    def fileno(self) -> int:
        return 1 if self._name == "stdout" else 2

    def write(self, data: Any) -> int:
        if self._caller.is_in_fork:
            return os.write(self.fileno(), data)
        self._caller.send("print", self._name, bytes(data).decode(errors="replace"))
        return len(data)


class _Logged(logging.Handler):
    """Hands each record to the handlers that one logger has in the calling program."""

    def __init__(self, caller: _Caller, logger_name: str) -> None:
        super().__init__()
        self._caller = caller
        self._logger_name = logger_name

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record).items()
        plain = {name: value for name, value in fields if type(value) in (str, int, float, bool)}
        self._caller.send("log", self._logger_name, plain | {"msg": self.format(record)})


class _ResultPickler(pickle.Pickler):
    """Sends a space of someone else's class as one of Gymnasium's, so the caller imports nothing.

    Nothing else that a call returns can hold the user's code.
    """

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, gymnasium.Space) or _is_gymnasiums(type(value)):
            return NotImplemented
        base = next(filter(_is_gymnasiums, type(value).__mro__))
        state = {name: held for name, held in vars(value).items() if isinstance(held, IN_A_SPACE)}
        return _blank, (base,), state


def _is_gymnasiums(kind: type) -> bool:
    return package_of(kind.__module__) == "gymnasium"


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    _ResultPickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def _sendable(error: BaseException) -> BaseException:
    """The error as the caller will raise it, with this process's traceback as a note."""
    trace = without_secrets("".join(traceback.format_exception(error)))
    if isinstance(error, MemoryError):
        error = MemoryError(str(error))
    elif isinstance(error, SystemExit):
        error = QsweepError(f"The code that the params name called sys.exit({error.code!r}).")
    elif isinstance(error, KeyboardInterrupt) and not isinstance(error, Interrupted):
        error = Interrupted(signal.SIGINT)
    elif isinstance(error, Exception) and not (_is_ours(error) or type(error) is OSError):
        error = as_failure(error)
    vars(error)["remote_traceback"] = trace
    return error


def _is_ours(error: Exception) -> bool:
    return package_of(type(error).__module__) == "qsweep"


def _adopt_setting(request: Request, caller: _Caller) -> None:
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.variables)
    sys.path[:] = request.search_path
    sys.argv[:] = request.arguments
    importlib.invalidate_caches()
    for name, is_terminal in request.terminals.items():
        raw = io.BufferedWriter(_Printed(caller, name, is_terminal))
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", line_buffering=True))
    sys.setrecursionlimit(request.recursion_limit)
    for name, setting in request.loggers.items():
        logger = logging.getLogger(name)
        logger.setLevel(setting.level)
        logger.propagate = setting.propagates
        if setting.has_handlers:
            logger.handlers = [_Logged(caller, name)]


@contextmanager
def _users_code(request: Request, caller: _Caller) -> Iterator[None]:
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
    watcher = caller.watcher = Watcher(caller.ask, named_packages)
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


def _make_call(request: Request, caller: _Caller) -> bytes:
    function, arguments = pickle.loads(request.call)
    current_reads.set(caller)
    with using(Session(is_isolated=True)), _users_code(request, caller):
        result = function(*arguments)
        while inspect.isgenerator(result):
            try:
                caller.send("yield", _pickled(next(result)))
            except StopIteration as end:
                result = end.value
        return _pickled(result)


def _leave(caller: _Caller, *message: Any) -> NoReturn:
    """End as Python would, but without its slow teardown of every module."""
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


def _close_in_forks(channel: Channel) -> None:
    """A process that the user's code forks must not keep this one's death from being seen."""
    if hasattr(os, "register_at_fork"):
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in channel.descriptors():
            os.register_at_fork(after_in_child=partial(os.dup2, nothing, descriptor))


def serve(channel: Channel) -> NoReturn:
    """Answer the one request that arrives on the channel."""
    channel.send("started", os.getpid())
    message = channel.receive()
    if message is None:
        os._exit(0)
    request: Request = pickle.loads(message[1])
    with suppress(Exception):
        faulthandler.enable()
    modules = set(sys.modules)
    kernels = loaded_kernels()
    _close_in_forks(channel)
    caller = _Caller(channel)
    try:
        _adopt_setting(request, caller)
        ending = "return", _make_call(request, caller)
        caller.watcher.report_compiled_code()
    except BaseException as error:
        _leave(caller, "raise", _pickled(_sendable(error)))
    new = [name for name in sys.modules if name not in modules]
    wanted = [
        name for name in new if name.startswith(WORTH_PRELOADING) and package_of(name) in LIBRARIES
    ]
    farewell = Farewell(
        modules=wanted,
        kernels=[pickle.dumps(kernel) for kernel in loaded_kernels() - kernels],
        imported=caller.watcher.imported,
    )
    _leave(caller, *ending, farewell)
