"""Starting new processes quickly: from a fork server on Linux, and elsewhere ahead of time.

It is not multiprocessing, whose children run the caller's script and outlive a killed parent.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from qsweep.pipeline.user_code.channel import Channel

CAN_FORK = sys.platform == "linux"
"""Whether to use a fork server. macOS has `fork`, but its system libraries do not survive one."""
FIXED_VARIABLES = {"PYTHONHASHSEED": "0"}
"""The variables of every new process. A set of strings must have the same order in every run."""


def _python(function: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start a Python process that runs this function of `fork_server`."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    variables = {"OPENBLAS_NUM_THREADS": "1", **os.environ, **FIXED_VARIABLES}
    program = f"from qsweep.pipeline.user_code.fork_server import {function}; {function}()"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program, *arguments],
        env=variables | {"PYTHONPATH": search_path},
        # Windows cannot delete a folder while it is some process's current one.
        cwd=Path.cwd().anchor,
        **options,
    )


class _Starter:
    """Starts this program's new processes, with what earlier ones have needed already loaded."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.modules: dict[str, None] = {}
        self.kernels: dict[bytes, None] = {}
        self._lock = threading.Lock()
        self._started: list[subprocess.Popen[bytes]] = []
        self._control: socket.socket | None = None
        self._spares: dict[tuple[str, ...], Channel] = {}
        """The process started ahead for each list of modules to load, without a fork server."""
        atexit.register(self.close)

    def start(self, needs: tuple[str, ...]) -> Channel:
        with self._lock:
            self._started = [process for process in self._started if process.poll() is None]
            if CAN_FORK:
                self.modules |= dict.fromkeys(needs)
                return self._forked()
            channel = self._spares.pop(needs, None) or self._spawned(needs)
            self._spares[needs] = self._spawned(needs)
            return channel

    def _forked(self) -> Channel:
        """Have the fork server fork a process, and first start the server if it is not running."""
        if not (self._control and self._started):
            self._control, server_end = socket.socketpair()
            with server_end:
                descriptor = server_end.fileno()
                self._started = [_python("serve_forks", str(descriptor), pass_fds=[descriptor])]
        reader, child_writer = os.pipe()
        child_reader, writer = os.pipe()
        with suppress(OSError):  # If the server has just died, so has the process that it owes.
            socket.send_fds(self._control, [b"."], [child_reader, child_writer])
        os.close(child_reader)
        os.close(child_writer)
        channel = Channel(os.fdopen(reader, "rb"), os.fdopen(writer, "wb"))
        channel.send(list(self.modules), list(self.kernels))
        self.kernels = {}
        return channel

    def _spawned(self, needs: tuple[str, ...]) -> Channel:
        process = _python("serve_once", *needs, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        self._started.append(process)
        return Channel(process.stdout, process.stdin)

    def close(self) -> None:
        if os.getpid() == self.owner:
            for spare in self._spares.values():
                spare.close()
            for process in self._started:
                process.kill()
                process.wait()


_starter: _Starter | None = None
_starter_lock = threading.Lock()


def _own_starter() -> _Starter:
    global _starter
    with _starter_lock:
        # After a fork, it is the parent's.
        if _starter is None or _starter.owner != os.getpid():
            _starter = _Starter()
        return _starter


def preload(modules: Iterable[str], kernels: Iterable[bytes] = ()) -> None:
    """Have the fork server load these modules and kernels for later processes."""
    starter = _own_starter()
    starter.modules |= dict.fromkeys(modules)
    starter.kernels |= dict.fromkeys(kernels)


def start_process(needs: tuple[str, ...]) -> Channel:
    """Start a process that has these modules loaded, and serves one request on this channel."""
    return _own_starter().start(needs)
