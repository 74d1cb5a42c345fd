"""Asking the sender to deliver: finding or starting it, and how long to wait for its report."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Client
from pathlib import Path
from typing import NamedTuple

import psutil

from qsweep.files import state_folder
from qsweep.pipeline.config.schema import EVALUATE
from qsweep.pipeline.outputs.dvc_stages import dvc_process, read_stages
from qsweep.pipeline.tracking.backend_store import (
    NO_OUTSIDE_CALLS,
    local_store,
    without_credentials,
)
from qsweep.pipeline.tracking.outbox import Outbox

_DEFAULTS = {
    **NO_OUTSIDE_CALLS,
    # The outbox is the retry, and MLflow's own would hold one call for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "120",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "OPENBLAS_NUM_THREADS": "1",
}
_MAX_WARNINGS = 5
_SERVER_PATIENCE_SECONDS = 4
"""The longest silence from a server that the end of a run waits through."""
_FILE_PATIENCE_SECONDS = 20
"""The longest silence from SQLite that the end of a run waits through."""
_SYNC_PATIENCE_SECONDS = 600
"""The longest silence from any store that `qsweep sync` waits through."""
_ENDING_SECONDS = 8
"""How long a server may delay the end of a run, before the allowance for its answers."""
_PROMPT_ANSWER_SECONDS = 0.5
"""The further delay that a server is allowed for each of its answers."""

# Ctrl-C goes to the whole process group, and the sender must live to record it.
if sys.platform == "win32":
    _ADDRESSES = "\\\\.\\pipe\\"
    _CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
else:
    # TMPDIR may be longer than a socket's address can be.
    _ADDRESSES = "/tmp/"
    _CREATION_FLAGS = 0


@dataclass
class Report:
    """What a sender did. `failure` says why something still waits in the outbox."""

    failure: str | None = None
    warnings: list[str] = field(default_factory=list)
    metrics: int = 0
    files: int = 0
    runs_ended: int = 0

    def warn(self, message: str) -> None:
        """Add a warning, unless it is a repeat or there are enough already."""
        message = without_credentials(message)
        if message not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(message)


class Delivery:
    """A request to the sender to deliver a journal as it grows, and all that ended processes left.

    Args:
        root: The project's folder.
        journal: The folder of the caller's own journal. `qsweep sync` has none.
    """

    def __init__(self, root: Path, journal: Path | None = None) -> None:
        self.outbox = Outbox.of_current_store(root)
        self._is_sync = journal is None
        self._is_to_server = local_store(root) is None
        self._sender = _find_sender()
        self._connection = Client(self._sender.address, authkey=self._sender.key.encode())
        request = [str(root.resolve()), journal.name if journal else ""]
        self._connection.send_bytes(json.dumps(request).encode())

    def leave(self) -> None:
        """Go on at once. The sender still delivers everything."""
        self._connection.close()

    def finish(self) -> Report:
        """Wait for the last delivery, but not for a store that is silent or slow."""
        try:
            with self._connection as connection:
                connection.send_bytes(b"complete")
                # The sender first says that it is ready, which takes a new one some seconds.
                connection.recv_bytes()
                if failure := self._wait():
                    report = Report(failure)
                else:
                    report = Report(**json.loads(connection.recv_bytes()))
        except (EOFError, OSError):
            report = Report("the sending process has ended")
        except BaseException:
            self._sender.stop()
            raise
        if report.failure:
            # It may hang, or hold credentials that the user will now replace.
            self._sender.stop()
        return report

    def _wait(self) -> str | None:
        """Wait for the report. Return None once it has come, or else the reason for giving up."""
        is_hurried = self._is_to_server and not self._is_sync
        if self._is_sync:
            patience = _SYNC_PATIENCE_SECONDS
        else:
            patience = _SERVER_PATIENCE_SECONDS if is_hurried else _FILE_PATIENCE_SECONDS
        busy_until = time.time()
        deadline = busy_until + _ENDING_SECONDS
        while not self._connection.poll(0.1):
            now = time.time()
            if (answered := self.outbox.busy_until) > busy_until:
                deadline += max(answered - now, 0) + _PROMPT_ANSWER_SECONDS
                busy_until = answered
            if now > busy_until + patience:
                return f"it is slow or hangs, and the run waits only {patience} s for an answer"
            if is_hurried and now > deadline:
                return "it is slow, and the run does not wait for it"
        return None


def is_alive(process: psutil.Process) -> bool:
    """Whether the process is running, and is not a zombie."""
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def dvc_evaluates_next() -> bool:
    """Whether this is the `train` stage of a whole pipeline, whose `evaluate` will wait for it."""
    dvc = dvc_process()
    if not (dvc and os.environ["DVC_STAGE"] == "train" and "train" in sys.orig_argv):
        return False
    with suppress(OSError, psutil.Error):
        arguments = dvc.cmdline()
        stage = read_stages().get(EVALUATE, {})
        runs_pipeline = "repro" in arguments or "run" in arguments
        targets_train = any(argument.rpartition(":")[2] == "train" for argument in arguments)
        evaluates = "qsweep evaluate" in str(stage.get("cmd")) and not stage.get("frozen")
        return runs_pipeline and not targets_train and evaluates
    return False


class _Contact(NamedTuple):
    """How a sender is reached. Only those who know its key are heard, and believed."""

    address: str
    key: str
    process_id: int
    owner_id: int

    def process(self) -> psutil.Process | None:
        """The sender's process, or None if it has ended."""
        with suppress(psutil.Error):
            process = psutil.Process(self.process_id)
            # The system may have given its id to another process.
            return process if is_alive(process) and self.address in process.cmdline() else None
        return None

    def suits(self, owner_id: int) -> bool:
        """Whether the sender is alive, has this owner, and has this process's MLflow settings."""
        with suppress(psutil.Error):
            if self.owner_id == owner_id and (process := self.process()):
                return _settings(process.environ()) == _settings({**_DEFAULTS, **os.environ})
        return False

    def stop(self) -> None:
        if process := self.process():
            with suppress(psutil.Error):
                process.kill()
            while is_alive(process):
                time.sleep(0.01)
            with suppress(OSError):
                Path(self.address).unlink()


_own_sender: _Contact | None = None


def _find_sender() -> _Contact:
    dvc = dvc_process()
    return _sender_of_pipeline(dvc) if dvc else _sender_of_this_process()


def _sender_of_this_process() -> _Contact:
    global _own_sender
    if not (_own_sender and _own_sender.suits(os.getpid())):
        # After a fork, it is the parent's.
        if _own_sender and _own_sender.owner_id == os.getpid():
            _own_sender.stop()
        _own_sender = _start_sender(os.getpid())
    return _own_sender


def _sender_of_pipeline(dvc: psutil.Process) -> _Contact:
    """The sender that the stages of a DVC pipeline share, which is started if there is none.

    Stages find it in a file in the current folder, which DVC's temporary copies do not share.
    """
    file = state_folder(Path()) / "sender.json"
    with suppress(OSError, ValueError, TypeError):
        sender = _Contact(*json.loads(file.read_bytes()))
        if sender.suits(dvc.pid):
            return sender
    sender = _start_sender(dvc.pid)
    file.touch(0o600)
    file.write_text(json.dumps(sender))
    return sender


def _settings(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that configure MLflow, which a sender reads only as it starts.

    Those for the experiment are left out, since each run names its own.
    """
    pattern = re.compile("MLFLOW_(?!EXPERIMENT_)|DATABRICKS_")
    return {name: value for name, value in variables.items() if pattern.match(name)}


def _start_sender(owner_id: int) -> _Contact:
    address = f"{_ADDRESSES}qsweep-{secrets.token_hex(8)}"
    key = secrets.token_hex()
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    process = psutil.Popen(
        [sys.executable, "-P", "-m", "qsweep.pipeline.tracking.sender", address, str(owner_id)],
        env={**_DEFAULTS, **os.environ, "PYTHONPATH": search_path},
        # Windows cannot delete a folder while it is some process's current one.
        cwd=Path.cwd().anchor,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=_CREATION_FLAGS,
    )
    with process.stdin, process.stdout:
        process.stdin.write(f"{key}\n".encode())
        process.stdin.flush()
        # In a Windows venv, the process that was started is only a launcher of the sender.
        process_id = process.stdout.readline()
    if not process_id:
        raise OSError("the sending process could not start")
    return _Contact(address=address, key=key, process_id=int(process_id), owner_id=owner_id)
