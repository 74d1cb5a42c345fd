"""The calling process as a new one sees it: it answers questions, and takes what is printed."""

import io
import logging
import os
import signal
import threading
from queue import SimpleQueue
from typing import Any

from qsweep.pipeline.user_code.channel import Channel
from qsweep.pipeline.user_code.watcher import Watcher


def _signal_main_thread() -> None:
    """Send SIGTERM to the main thread, so that it ends a sleep there. Windows has no such call."""
    main_thread = threading.main_thread().ident
    if main_thread and hasattr(signal, "pthread_kill"):
        signal.pthread_kill(main_thread, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)


class Caller:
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
                _signal_main_thread()
            else:
                self._answers.put(message[1])
        # The caller has gone, and its lock with it. This process must end at once, since a new
        # command may want the checkpoints.
        os._exit(0)

    def ask(self, *question: Any) -> Any:
        """Have the calling process answer a question, and raise the answer if it is an error.

        Args:
            question: The name of a method of `Reads`, or `source`, followed by its arguments.
        """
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


class Printed(io.RawIOBase):
    """Hands what is printed to the caller, whose own streams may be those of a notebook."""

    def __init__(self, caller: Caller, name: str, is_terminal: bool) -> None:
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


class ForwardedLogs(logging.Handler):
    """Hands each record to the handlers that one logger has in the calling program."""

    def __init__(self, caller: Caller, logger_name: str) -> None:
        super().__init__()
        self._caller = caller
        self._logger_name = logger_name

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record).items()
        plain = {name: value for name, value in fields if type(value) in (str, int, float, bool)}
        self._caller.send("log", self._logger_name, plain | {"msg": self.format(record)})
