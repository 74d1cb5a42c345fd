"""Calling a function that runs a user's code, each time in a new process.

So no run sees what another has left in a module, and nothing of the calling program is changed.
Only code that cannot be sent runs in the calling process.
"""

import importlib
import inspect
import io
import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import chdir, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import psutil

from qsweep.envs.adapters.randomness import seeded_entropy, shared_generators
from qsweep.errors import Interrupted, QsweepError
from qsweep.pipeline.user_code import processes
from qsweep.pipeline.user_code.child import READS, SESSION, Farewell, LoggerSetting, Request
from qsweep.pipeline.user_code.code import Names, UserCode
from qsweep.pipeline.user_code.inputs import CHANGING
from qsweep.pipeline.user_code.modules import LIBRARIES, package_of
from qsweep.pipeline.user_code.program import CannotCarry
from qsweep.pipeline.user_code.reads import Reads
from qsweep.pipeline.user_code.session import Session

IN_CALLING_PROCESS = "the calling process"
"""The input that stands for all that code may have read there. It always counts as changed."""
SECONDS_TO_SAVE = 60
"""How long a process may take to end once its stream is closed, or once it is killed."""
SECONDS_TO_CLOSE = 3
"""How long a process may take to end after a Ctrl-C that was not held back."""
SECONDS_BETWEEN_LOOKS = 0.05
"""How long to wait for a message before checking for signals again."""

logger = logging.getLogger("qsweep")


class ProcessDied(QsweepError):
    """A new process has ended without a word, as after a crash in compiled code."""


class RemoteTraceback(Exception):
    """Shows where in another process an error was raised."""


class _Lacks(Exception):
    """The process needs another item of the calling program."""


@dataclass(frozen=True)
class Call:
    """A call of a function that runs the code behind these names."""

    session: Session
    names: Names
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    seed: int = 0
    """The seed of Python's, NumPy's and torch's global generators."""
    reads: Reads | None = None
    """The record of what the code reads, if any is kept."""
    signals: Sequence[int] = ()
    """The signals received so far. The first tells the process to stop, a later Ctrl-C kills it."""
    stays_here: bool = False
    """Whether it must run in the calling process, as for callbacks."""
    needs: tuple[str, ...] = ()
    """Modules of qsweep's to import before the user's code is, since they are slow to import."""
    is_probe: bool = False
    """Whether it is a short first use of an environment, which shows what files that writes."""

    def result(self) -> Any:
        """Make the call, and return what the function returns."""
        if self._needs_no_isolation:
            return self.function(*self.arguments)
        try:
            with closing(self._isolated()) as items:
                while True:
                    next(items)
        except StopIteration as end:
            return end.value

    def stream(self) -> Generator[Any, None, Any]:
        """Call a generator function, and give what it yields and returns."""
        if self._needs_no_isolation:
            return self.function(*self.arguments)
        return self._isolated()

    @property
    def _needs_no_isolation(self) -> bool:
        session = self.session
        if session.is_isolated:
            return True
        # Work in another thread would share this process's settings and one core.
        is_in_own_thread = threading.current_thread() is session.thread
        return is_in_own_thread and not session.code_named(self.names).is_any

    def _isolated(self) -> Generator[Any, None, Any]:
        """Make the call in a new process, or in this one if it must stay here.

        A process that lacks an item of the calling program is started again with that item.
        """
        session = self.session
        code = session.code_named(self.names)
        # The items that earlier processes of this function have turned out to lack are kept.
        extras = session.cache.setdefault((Call, self.names, _name_of(self.function)), [])
        while not (self.stays_here or session.code_named(self.names).obstacle):
            try:
                return (yield from _NewProcess(self, code, extras).run())
            except _Lacks as lack:
                extras.append(lack.args[0])
            except CannotCarry as error:
                users_names = [name for name in self.names if session.code_named((name,)).is_any]
                session.obstacles |= dict.fromkeys(users_names, str(error))
        if self.reads:
            self.reads.add({IN_CALLING_PROCESS: CHANGING})
        # Threads that have found an obstacle in mid-run must take turns in this process.
        with session.in_use:
            return (yield from _in_this_process(self))


class _CallPickler(cloudpickle.Pickler):
    """A pickler that leaves out what the new process has a counterpart of."""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, Session):
            return SESSION
        return READS if isinstance(value, Reads) else None


def _pickled(call: Call) -> bytes:
    buffer = io.BytesIO()
    _CallPickler(buffer).dump((call.function, call.arguments))
    return buffer.getvalue()


def _name_of(function: Any) -> str:
    return str(getattr(function, "func", function).__qualname__)


def _as_generator(call: Call) -> Generator[Any, None, Any]:
    result = call.function(*call.arguments)
    return (yield from result) if inspect.isgenerator(result) else result


def _in_this_process(call: Call) -> Generator[Any, None, Any]:
    """Make the call here, with global generators and a current folder of its own while it runs."""
    for module in call.needs:
        importlib.import_module(module)
    generators = shared_generators()
    generators.seed(call.seed)
    folder = Path.cwd()
    with closing(_as_generator(call)) as items:
        while True:
            with seeded_entropy(), generators, chdir(folder):
                try:
                    item = next(items)
                except StopIteration as end:
                    return end.value
                folder = Path.cwd()
            yield item


def _logger_settings() -> dict[str, LoggerSetting]:
    """The loggers that the program has set up. All that qsweep logs comes back to its own."""
    settings = {}
    for source in [logging.root, *list(logging.root.manager.loggerDict.values())]:
        if not isinstance(source, logging.Logger) or package_of(source.name) in LIBRARIES:
            continue
        has_handlers = any(
            not isinstance(handler, logging.NullHandler) for handler in source.handlers
        )
        if source.level or has_handlers or not source.propagate:
            settings[source.name] = LoggerSetting(source.level, source.propagate, has_handlers)
    settings[logger.name] = LoggerSetting(logging.INFO, propagates=False, has_handlers=True)
    return settings


class _NewProcess:
    """One attempt at a call, from the start of its process to that one's last message."""

    def __init__(self, call: Call, code: UserCode, extras: list[str]) -> None:
        self._session = call.session
        self._code = code
        self._call = call
        self._reads = call.reads
        self._extras = extras
        self._messages: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()
        self._process_id: int | None = None
        self._own_writes = call.session.inputs.own_writes
        self._written: list[str] = []
        self._began = time.time_ns()
        self._is_unseen = False
        self._was_told_to_stop = False
        self._has_ended = False

    def _request(self) -> Request:
        call = self._call
        session = self._session
        parcel = session.program.pack([*self._code.items, *self._extras])
        if self._reads:
            self._reads.add({f"value {item}": parcel.digests[item] for item in self._extras})
        streams = {name: getattr(sys, name) for name in ("stdout", "stderr")}
        return Request(
            call=_pickled(call),
            seed=call.seed,
            modules=self._code.modules,
            needs=call.needs,
            libraries=self._code.libraries | session.packages,
            parcel=parcel,
            folder=session.folder,
            search_path=list(map(os.path.abspath, sys.path)),
            arguments=sys.argv,
            variables={**os.environ, **processes.FIXED_VARIABLES},
            terminals={name: bool(stream and stream.isatty()) for name, stream in streams.items()},
            loggers=_logger_settings(),
            recursion_limit=sys.getrecursionlimit(),
        )

    def run(self) -> Generator[Any, None, Any]:
        """Start the process, yield what the call yields, and return what it returns."""
        if self._call.signals:
            raise Interrupted(self._call.signals[0])
        request = pickle.dumps(self._request(), pickle.HIGHEST_PROTOCOL)
        self._channel = processes.start_process(self._call.needs)
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            while True:
                kind, *content = self._next_message()
                if kind == "started":
                    self._process_id = content[0]
                    self._began = time.time_ns()
                    self._channel.send("request", request)
                elif kind == "yield":
                    yield pickle.loads(content[0])
                else:
                    return self._end(kind, *content)
        except GeneratorExit:
            self._let_it_end(SECONDS_TO_SAVE)
            raise
        except KeyboardInterrupt:
            # With signals held, this is the second Ctrl-C, which must not be kept waiting.
            if self._process_id and not (self._has_ended or self._call.signals):
                self._let_it_end(SECONDS_TO_CLOSE)
            raise
        finally:
            self._channel.close()
            if self._process_id and not self._has_ended:
                with suppress(psutil.Error):
                    process = psutil.Process(self._process_id)
                    process.kill()
                    process.wait(SECONDS_TO_SAVE)
            self._own_writes.close(self._written)

    def _listen(self) -> None:
        try:
            while message := self._channel.receive():
                self._messages.put(message)
        finally:
            self._messages.put(None)

    def _next_message(self, deadline: float = float("inf")) -> tuple[Any, ...]:
        """Wait for the next step of the call, and meanwhile serve what the process wants."""
        while time.monotonic() < deadline:
            if signal.SIGINT in self._call.signals[1:]:
                raise Interrupted(signal.SIGINT)
            if self._call.signals and self._process_id:
                self._tell_to_stop()
            try:
                # On Windows, a wait without an end would not hear Ctrl-C.
                message = self._messages.get(timeout=SECONDS_BETWEEN_LOOKS)
            except Empty:
                continue
            match message:
                case None:
                    self._has_ended = True
                    return ("died",)
                case ("ask", *question):
                    self._channel.send("answer", self._answer(*question))
                case ("log", name, fields):
                    self._log(name, logging.makeLogRecord(fields))
                case ("print", name, text):
                    if stream := getattr(sys, name):
                        stream.write(text)
                        stream.flush()
                case _:
                    self._has_ended = message[0] not in ("started", "yield")
                    return message
        return ("late",)

    def _tell_to_stop(self) -> None:
        if not self._was_told_to_stop:
            self._was_told_to_stop = True
            self._channel.send("stop")

    def _let_it_end(self, seconds: float) -> None:
        """Tell the process to stop, and wait at most this long for its last message."""
        self._tell_to_stop()
        deadline = time.monotonic() + seconds
        while self._next_message(deadline)[0] == "yield":
            pass

    def _log(self, name: str, record: logging.LogRecord) -> None:
        """Pass on a record that the process has logged. Each warning of qsweep's shows once."""
        if name != logger.name:
            for handler in logging.getLogger(name).handlers:
                if record.levelno >= handler.level:
                    handler.handle(record)
            return
        logged = self._session.cache.setdefault(_NewProcess, set())
        # Each process of a command may come upon the same thing.
        if record.levelno < logging.WARNING or record.msg not in logged:
            logger.log(record.levelno, "%s", record.msg)
        logged.add(record.msg)

    def _answer(self, method: str, *arguments: Any) -> Any:
        """Answer `Caller.ask` with a module's source, or by calling a method of `Reads`."""
        reads = self._reads
        if method == "source":
            module, file = arguments
            try:
                source = self._session.sources(file)
            except OSError as error:
                return error
            if reads:
                reads.note_module(module, file)
            return source
        if method == "note_write":
            self._written.append(str(arguments[0]))
            self._own_writes.open(self._written[-1])
        self._is_unseen |= method == "note_unseen"
        return getattr(reads, method)(*arguments) if reads else None

    def _end(self, kind: str, *content: Any) -> Any:
        """Return the call's result, or raise the error that the last message stands for."""
        if self._call.is_probe and self._is_unseen:
            self._session.inputs.note_probe(self._began)
        if kind == "return":
            farewell: Farewell = content[1]
            self._session.packages |= farewell.imported
            processes.preload(farewell.modules, farewell.kernels)
            return pickle.loads(content[0])
        if kind == "lacks":
            raise _Lacks(content[0])
        if kind == "cannot load":
            raise CannotCarry(f"{', '.join(self._code.items)} cannot be unpickled ({content[0]})")
        signals = self._call.signals
        if kind == "died" and signals:
            raise Interrupted(signals[0])
        if kind == "died":
            raise ProcessDied(
                f"The process that ran {', '.join(self._call.names)} died. Its compiled code may "
                "have crashed, or memory may have run out."
            )
        error = pickle.loads(content[0])
        if isinstance(error, Interrupted) and signals:
            raise Interrupted(signals[0], error.args[1])
        raise error from RemoteTraceback(vars(error).pop("remote_traceback"))
