"""The two programs from which new processes come. Neither ever runs a user's code twice."""

import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType

from qsweep.pipeline.user_code.channel import Channel

ALWAYS_LOADED = ["qsweep.pipeline.user_code.child", "qsweep.envs.registry"]


def _load(modules: Iterable[str], kernels: Iterable[bytes] = ()) -> None:
    """Import modules and load pickled kernels ahead of any request.

    What cannot be loaded here fails again where it is needed, and is reported there.
    """
    gc.disable()  # Importing makes a great many objects, and little garbage.
    for module in [*ALWAYS_LOADED, *modules]:
        with suppress(Exception):
            if module not in sys.modules:
                importlib.import_module(module)
    from qsweep.compiler import load_kernel

    for kernel in kernels:
        with suppress(Exception):
            load_kernel(*pickle.loads(kernel))
    # A collection in a forked process would otherwise copy every page that holds an object.
    gc.freeze()
    gc.enable()
    gc.set_threshold(50_000)


def serve_forks() -> None:
    """Fork a process for each pair of pipes that arrives, until the calling program has gone."""
    # The command decides what a signal means, and may go on to start more processes.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _do_nothing)
    signal.signal(signal.SIGCHLD, _reap)
    control = socket.socket(fileno=int(sys.argv[1]))
    while descriptors := socket.recv_fds(control, bufsize=1, maxfds=2)[1]:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        _serve_fork(control, *descriptors)
    os._exit(0)


def _do_nothing(number: int, frame: FrameType | None) -> None:
    """Ignore a signal. Unlike `SIG_IGN`, this is not passed on to programs that are started."""


def _reap(number: int, frame: FrameType | None) -> None:
    """Wait for the children that have ended, which adds their CPU time to what `time` reports."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve_fork(control: socket.socket, reading: int, writing: int) -> None:
    """Load what the first message on these pipes asks for, and fork a process to serve them."""
    with os.fdopen(reading, "rb") as reader, os.fdopen(writing, "wb") as writer:
        channel = Channel(reader, writer)
        if needs := channel.receive():
            _load(*needs)
            # The only other threads are those of BLAS, which prepares for a fork itself.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                is_child = os.fork() == 0
            if is_child:
                from qsweep.pipeline.user_code.child import serve

                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                serve(channel)


def serve_once() -> None:
    """Load the modules that the arguments name, and then serve one request on standard input."""
    signal.signal(signal.SIGINT, _do_nothing)
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # What compiled code prints must not pass for a message.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _load(sys.argv[1:])
    from qsweep.pipeline.user_code.child import serve

    serve(channel)
