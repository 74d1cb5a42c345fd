"""The process that empties outboxes into MLflow. It lives as long as its owner.

The owner is a program or a DVC pipeline, so MLflow is imported once for all its calls or stages.
Each `Delivery` connects and names a journal. The sender answers once when it is ready, and again
with a report when the `Delivery` has said that the journal is complete and it has been sent.
"""

import gc
import importlib
import json
import os
import sys
import threading
import time
import uuid
from contextlib import chdir, suppress
from dataclasses import asdict
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from qsweep.pipeline.tracking.backend_store import is_server, local_store, without_credentials
from qsweep.pipeline.tracking.delivery import Report, is_alive
from qsweep.pipeline.tracking.outbox import Event, Journal, Outbox, now_milliseconds

if TYPE_CHECKING:
    from qsweep.pipeline.tracking.mirror import Mirror
    from qsweep.pipeline.tracking.uploads import Uploader

_INTERVAL_SECONDS = 8
"""The pause between two rounds of delivery while a journal grows."""
_WATCH_SECONDS = 0.2
"""How often the sender checks that its owner is alive."""
_ORPHAN_SECONDS = 20
"""How long deliveries may go on after the owner has ended."""


class Sender:
    """The server in the sending process, which attends to each `Delivery` in its own thread."""

    def __init__(self, listener: Listener, owner: psutil.Process) -> None:
        self._listener = listener
        self._owner = owner
        self._attending: list[threading.Thread] = []
        self._has_mlflow = threading.Event()
        self._turn = threading.Lock()
        self._unread_warnings: list[str] = []
        """The warnings of a stage that did not wait for its report, which the next one shows."""

    def serve(self) -> None:
        """Import MLflow, and attend to connections until the owner has ended."""
        threading.Thread(target=self._accept, daemon=True).start()
        # Collecting garbage among MLflow's modules costs much and frees nothing.
        gc.disable()
        with suppress(Exception):  # Each delivery will meet the error again, and report it.
            importlib.import_module("qsweep.pipeline.tracking.mirror")
        gc.freeze()
        gc.enable()
        self._has_mlflow.set()
        while is_alive(self._owner):
            time.sleep(_WATCH_SECONDS)
        # What a hung store has not taken by then stays in the outbox.
        deadline = time.monotonic() + _ORPHAN_SECONDS
        for thread in self._attending:
            thread.join(max(deadline - time.monotonic(), 0))

    def _accept(self) -> None:
        while True:
            with suppress(AuthenticationError, EOFError, ConnectionError):
                thread = threading.Thread(target=self._attend, args=[self._listener.accept()])
                thread.start()
                self._attending = [*filter(threading.Thread.is_alive, self._attending), thread]

    def _attend(self, connection: Connection) -> None:
        with connection, suppress(OSError, EOFError):
            folder, journal = json.loads(connection.recv_bytes())
            self._has_mlflow.wait()
            rounds = Rounds(Path(folder), journal)
            rounds.prepare()
            with suppress(OSError):
                connection.send_bytes(b"ready")
            due = time.monotonic()
            while not self._is_last_call(connection):
                if time.monotonic() >= due:
                    with self._turn:
                        rounds.deliver(is_last=False)
                    due = time.monotonic() + _INTERVAL_SECONDS
            with self._turn:
                rounds.deliver(is_last=True)
                self._unread_warnings += rounds.report.warnings
                rounds.report.warnings = self._unread_warnings
                connection.send_bytes(json.dumps(asdict(rounds.report)).encode())
                self._unread_warnings = []

    def _is_last_call(self, connection: Connection) -> bool:
        """Wait briefly, and return whether the journal is complete or its writer has gone."""
        with suppress(OSError, EOFError):
            if not connection.poll(_WATCH_SECONDS):
                # A forked child of a killed owner may keep the connection open.
                return not is_alive(self._owner)
            connection.recv_bytes()
        return True


class Rounds:
    """Delivers one journal as it grows, and all that ended processes have left beside it."""

    def __init__(self, root: Path, own_journal: str) -> None:
        self.report = Report()
        self._root = root
        self._own_journal = own_journal
        self._outbox = Outbox.of_current_store(root)
        self._name = uuid.uuid4().hex
        self._mirror: Mirror | None = None
        self._uploader: Uploader | None = None
        self._uploading: threading.Thread | None = None

    def prepare(self) -> None:
        """Make the store before anyone counts the seconds. If that fails, `deliver` says why."""
        with suppress(Exception):
            if store := local_store(self._root):
                store.prepare()

    def deliver(self, is_last: bool) -> None:
        """Send the events of all journals, and only then their files."""
        try:
            from qsweep.pipeline.tracking.mirror import closing_databases

            with chdir(self._root), closing_databases():
                try:
                    self._deliver_events(is_last)
                finally:
                    self._upload(is_last)
            self.report.failure = None
        except Exception as error:
            self.report.failure = _summary(error)
        if is_last:
            if self._mirror:
                self._mirror.close()
            if self._uploader:
                self._uploader.close()

    def _deliver_events(self, is_last: bool) -> None:
        from qsweep.pipeline.tracking.mirror import Mirror

        with self._outbox.delivery_lock:
            if store := local_store(self._root):
                store.prepare()
            mirror = self._mirror or Mirror(self._root, self.report, self._outbox.note_answer)
            if self._outbox.take_turn(self._name):
                mirror.forget()
            self._mirror = mirror
            self._deliver_journals(mirror, is_last)

    def _upload(self, is_last: bool) -> None:
        """Upload the waiting files.

        Until the last round, a server gets them in the background, since an upload may hang.
        """
        from qsweep.pipeline.tracking.uploads import Uploader

        if self._mirror is None:
            return
        uploader = self._uploader or Uploader(self._root, self.report, self._outbox.note_answer)
        self._uploader = uploader
        if is_server() and not is_last:
            if not (self._uploading and self._uploading.is_alive()):
                self._uploading = threading.Thread(
                    target=_upload_quietly, args=[uploader], daemon=True
                )
                self._uploading.start()
            return
        try:
            uploader.upload_all()
        finally:
            with self._outbox.delivery_lock, self._outbox.upload_lock:
                for journal in self._outbox.journals():
                    journal.remove_if_sent()

    def _deliver_journals(self, mirror: "Mirror", is_last: bool) -> None:
        # One journal that the store keeps refusing must not hold up unrelated runs.
        held_up: set[str] = set()
        failure = None
        for journal in self._outbox.journals():
            is_own = journal.folder.name == self._own_journal
            # The last round ends its own journal even if that is still locked. Left for later,
            # its runs would be marked as killed after a quick resume had finished them.
            has_ended = (is_own and is_last) or not journal.has_writer()
            if not (is_own or has_ended):
                continue
            if held_up & journal.runs():
                held_up |= journal.runs()
                continue
            try:
                for events in journal.batches():
                    mirror.deliver(journal, events)
                if has_ended:
                    self._end(mirror, journal)
            except Exception as error:
                failure = error
                held_up |= journal.runs()
                mirror.forget()
        if failure:
            raise failure

    def _end(self, mirror: "Mirror", journal: Journal) -> None:
        """Mark the runs that an ended journal left open as killed, unless a live one has them."""
        abandoned = journal.open_runs()
        if abandoned:
            for other in self._outbox.journals():
                if other.folder != journal.folder and other.has_writer():
                    abandoned -= other.open_runs()
        now = now_milliseconds()
        endings = [
            Event(run=run, kind="finish", milliseconds=now, content="KILLED") for run in abandoned
        ]
        mirror.deliver(journal, endings)
        journal.discard_events()


def _upload_quietly(uploader: "Uploader") -> None:
    with suppress(Exception):  # The last round tries again, and reports it.
        uploader.upload_all()


def _summary(error: BaseException) -> str:
    """The first line of the error's innermost cause.

    That is the readable one, such as "Connection refused" or "file is not a database".
    """
    while (cause := error.__cause__ or error.__context__) and str(cause):
        error = cause
    return without_credentials(str(error) or type(error).__name__).splitlines()[0][:200]


def main() -> None:
    """Run the sender. Its address and owner's id are arguments, and its key comes on stdin."""
    address = sys.argv[1]
    owner_id = int(sys.argv[2])
    key = input()
    try:
        with Listener(address, authkey=key.encode()) as listener:
            sender = Sender(listener, psutil.Process(owner_id))
            print(os.getpid(), flush=True)
            # Nobody reads standard output any more, whatever libraries print.
            sys.stdout = sys.stderr
            sender.serve()
    finally:
        os._exit(0)  # Python's teardown is slow with MLflow loaded.


if __name__ == "__main__":
    main()
