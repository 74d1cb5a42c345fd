"""The process that empties the outbox into MLflow, and prints a report when it ends."""

import gc
import json
import os
import sys
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from qsweep.pipeline.tracking.backend_store import local_store, without_credentials
from qsweep.pipeline.tracking.outbox import Event, Journal, Outbox, now_milliseconds
from qsweep.pipeline.tracking.sender_process import Report

if TYPE_CHECKING:
    from qsweep.pipeline.tracking.mirror import Mirror

_INTERVAL_SECONDS = 8
_SERVER_PATIENCE_SECONDS, _FILE_PATIENCE_SECONDS, _SYNC_PATIENCE_SECONDS = 4, 20, 600
"""The longest silence when a run ends, from a server and from SQLite, and then under `sync`."""
_ENDING_SECONDS, _PROMPT_ANSWER_SECONDS = 8, 0.5
"""A server may delay a run's end by the first, and by the second for each of its answers."""
_ORPHAN_SECONDS = 10
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 1e6


class Sender:
    def __init__(self, root: Path, parent_id: int, own_journal: str) -> None:
        self._root, self._store = root, local_store(root)
        self._outbox = Outbox.of_current_store(root)
        self._parent_id = parent_id
        self._own_journal = own_journal
        self._name = uuid.uuid4().hex
        self._report = Report()
        self._last_call = threading.Event()
        self._exiting = threading.Lock()
        self._round_began: float | None = None
        self._startup_cpu_seconds: float | None = None
        self._mirror: Mirror | None = None
        self._seconds_allowed: float = _ENDING_SECONDS

    def serve(self) -> NoReturn:
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()
        while True:
            is_last = self._last_call.is_set()
            try:
                self._deliver_round(is_last)
                failure = None
            except Exception as error:
                failure = _summary(error)
            self._round_began = None
            if is_last:
                self._exit(failure)
            self._last_call.wait(_INTERVAL_SECONDS)

    def _connect(self) -> "Mirror":
        # Collecting garbage among MLflow's modules costs much and frees nothing.
        gc.disable()
        # Imported late, so that the watch on the parent covers these seconds too.
        from qsweep.pipeline.tracking.mirror import Mirror

        gc.freeze()
        gc.enable()
        if self._store:
            self._store.prepare()
        self._round_began = time.time()
        mirror = Mirror(self._root, self._report, self._note_progress)
        gc.freeze()
        self._startup_cpu_seconds = time.process_time()
        return mirror

    def _deliver_round(self, is_last: bool) -> None:
        mirror = self._mirror = self._mirror or self._connect()
        self._round_began = time.time()
        with self._outbox.delivery_lock:
            progress = self._outbox.progress
            if not progress.exists() or progress.read_text() != self._name:
                mirror.forget()
                self._sign_progress()
            # One journal that the store keeps refusing must not hold up unrelated runs.
            held_up: set[str] = set()
            failure = None
            for journal in self._outbox.journals():
                is_own = journal.folder.name == self._own_journal
                # Its own too, or that would be marked as killed after a quick resume had finished.
                has_ended = (is_own and is_last) or not journal.has_writer()
                if not (is_own or has_ended):
                    continue
                try:
                    if held_up and held_up & journal.runs():
                        held_up |= journal.runs()
                    else:
                        self._deliver(mirror, journal, has_ended)
                except Exception as error:
                    failure = error
                    held_up |= journal.runs()
                    mirror.forget()
            if failure:
                raise failure

    def _deliver(self, mirror: "Mirror", journal: Journal, has_ended: bool) -> None:
        for events in journal.batches():
            mirror.deliver(journal, events)
        if not has_ended:
            return
        abandoned = journal.open_runs()
        for other in self._outbox.journals() if abandoned else []:
            if other.folder != journal.folder and other.has_writer():
                abandoned -= other.open_runs()
        now = now_milliseconds()
        mirror.deliver(journal, [Event(run, "finish", now, "KILLED") for run in abandoned])
        journal.remove()

    def _sign_progress(self) -> None:
        """Taking a turn is no progress: senders would otherwise prolong each other's waits."""
        progress = self._outbox.progress
        last_answer = progress.stat().st_mtime if progress.exists() else 0
        progress.write_text(self._name)
        os.utime(progress, (last_answer, last_answer))

    def _note_progress(self, bytes_to_upload: int) -> None:
        """Shared through a file, since senders that queue for the lock must not give up either."""
        busy_until = time.time() + bytes_to_upload / _SLOWEST_UPLOAD_BYTES_PER_SECOND
        os.utime(self._outbox.progress, (busy_until, busy_until))
        if self._last_call.is_set():
            self._seconds_allowed += busy_until - time.time() + _PROMPT_ANSWER_SECONDS

    def _listen(self) -> None:
        os.read(sys.stdin.fileno(), 1)
        self._last_call.set()

    def _watch(self) -> None:
        """End the process if the store is silent while someone waits, or nobody is left to wait."""
        # A forked child of a killed parent may keep the pipe open.
        while not self._last_call.wait(1):
            if os.getppid() != self._parent_id:
                self._last_call.set()
        delays_a_run = self._own_journal and not self._store
        patience = _FILE_PATIENCE_SECONDS if self._own_journal else _SYNC_PATIENCE_SECONDS
        patience = _SERVER_PATIENCE_SECONDS if delays_a_run else patience
        parent_seen = began = time.monotonic()
        while self._silent_seconds() < patience:
            now = time.monotonic()
            if os.getppid() == self._parent_id:
                parent_seen = now
            elif now - parent_seen > _ORPHAN_SECONDS:
                break
            if self._mirror is None:
                began = now
            elif delays_a_run and now - began > self._seconds_allowed:
                self._exit("it is slow, and the run does not wait for it")
            time.sleep(0.2)
        self._exit(f"it is slow or hangs, and the run waits only {patience} seconds for an answer")

    def _silent_seconds(self) -> float:
        last_sign = self._round_began
        if last_sign is None:
            return 0
        with suppress(OSError):
            last_sign = max(last_sign, self._outbox.progress.stat().st_mtime)
        return time.time() - last_sign

    def _exit(self, failure: str | None) -> NoReturn:
        """Skips Python's teardown, which is slow with MLflow loaded and waits for a hung call."""
        with self._exiting:
            self._report.failure = failure
            with suppress(OSError):
                for journal in self._outbox.journals() if failure else ():
                    waiting = journal.waiting()
                    self._report.files_waiting += waiting.pop("artifact", 0) + waiting.pop(
                        "model", 0
                    )
                    self._report.records_waiting += waiting.total()
            if self._startup_cpu_seconds is not None:
                spent = time.process_time() - self._startup_cpu_seconds
                self._report.cpu_seconds_after_startup = spent
            with suppress(OSError):
                print(json.dumps(asdict(self._report)), file=sys.__stdout__, flush=True)
            os._exit(0)


def _summary(error: BaseException) -> str:
    """The innermost cause is the readable one: "Connection refused", "file is not a database"."""
    while (cause := error.__cause__ or error.__context__) and str(cause):
        error = cause
    return without_credentials(str(error) or type(error).__name__).splitlines()[0][:200]


if __name__ == "__main__":
    # Standard output carries the report alone, whatever libraries print.
    sys.stdout = sys.stderr
    Sender(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]).serve()
