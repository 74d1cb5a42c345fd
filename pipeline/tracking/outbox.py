"""The files between a process that logs and the process that delivers.

.qsweep/outbox-v2/<store>/
    address               the store, without credentials
    delivery.lock         held while delivering, so that nothing is sent twice or out of order
    upload.lock           held while files are uploaded
    progress              names the last sender; its time says when the store last answered
    <journal>.lock        held for as long as the journal's writer lives
    <journal>/
        000001.jsonl      events: [run, kind, milliseconds, content]
        cursor            the segment and offset up to which events were delivered
        <run>.json        what is needed to create the run
        <run>.open        there until the run is finished
        files/<n>/<name>  copies of artifacts
        files/<n>.json    there once the file's run is in the store, until the file is too

.qsweep/refused-v2/<store>/ has the same form, and holds the events that the store has refused.
"""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from qsweep.files import state_folder, write_text
from qsweep.pipeline.tracking.backend_store import store_address

_VERSIONED_NAME = "outbox-v2"
_REFUSED_NAME = "refused-v2"
_EARLIER_NAMES = {"outbox-v1": _VERSIONED_NAME, "refused-v1": _REFUSED_NAME}
"""The folders of version 1, which lacked the events `latest` and `view` and was otherwise alike."""
_SEGMENT_BYTES = 1 << 20
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 1e6


class Event(NamedTuple):
    """One line of a journal.

    Its kind is `open`, `tags`, `metrics`, `latest`, `view`, `artifact`, `model` or `finish`.
    """

    run: str
    kind: str
    milliseconds: int
    content: Any


class Upload(NamedTuple):
    """A file that waits, with the store's ids for where it belongs."""

    event: Event
    run_id: str
    model_id: str | None

    @property
    def destination(self) -> str:
        """The file's path among its run's artifacts."""
        content = self.event.content
        return f"{content['folder']}/{Path(content['file']).name}".lstrip("/")


def digest(text: str) -> str:
    """A hash of the text that can serve as a file's name."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def now_milliseconds() -> int:
    """The present time as MLflow counts it, in milliseconds since the epoch."""
    return time.time_ns() // 1_000_000


class Outbox:
    """Everything that waits for one store."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.delivery_lock = FileLock(folder / "delivery.lock")
        self.upload_lock = FileLock(folder / "upload.lock")
        self._progress = folder / "progress"

    @classmethod
    def of_current_store(cls, root: Path) -> "Outbox":
        """The outbox of the project at `root` for the store that MLflow's variables now name."""
        _upgrade(state_folder(root))
        folder = state_folder(root) / _VERSIONED_NAME / digest(store_address())
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "address").write_text(store_address(), encoding="utf-8")
        return cls(folder)

    @property
    def address(self) -> str:
        return (self.folder / "address").read_text(encoding="utf-8")

    @property
    def busy_until(self) -> float:
        """When the store last answered any sender, or should have taken the present upload."""
        with suppress(OSError):
            return self._progress.stat().st_mtime
        return 0

    def note_answer(self, bytes_to_upload: int) -> None:
        """Record that the store has just answered, and allow time for the upload that follows."""
        busy_until = time.time() + bytes_to_upload / _SLOWEST_UPLOAD_BYTES_PER_SECOND
        os.utime(self._progress, (busy_until, busy_until))

    def take_turn(self, sender: str) -> bool:
        """Record this sender as the latest, and return whether that was another one before."""
        if self._progress.exists() and self._progress.read_text() == sender:
            return False
        # Taking a turn is no answer, or senders would prolong each other's waits.
        last_answer = self.busy_until
        self._progress.write_text(sender)
        os.utime(self._progress, (last_answer, last_answer))
        return True

    def still_to_send(self) -> str:
        """A sentence that counts the records and the files that wait."""
        waiting: Counter[str] = Counter()
        with suppress(OSError):
            waiting = sum((journal.waiting() for journal in self.journals()), waiting)
        files = waiting["artifact"] + waiting["model"]
        return f"Still to send: records {waiting.total() - files:,}, files {files:,}."

    def of_other_stores(self) -> list["Outbox"]:
        """The project's outboxes for all other stores."""
        folders = sorted(path.parent for path in self.folder.parent.glob("*/address"))
        return [Outbox(folder) for folder in folders if folder != self.folder]

    def refused(self) -> "Outbox":
        """The outbox that keeps the events that this store has refused."""
        folder = self.folder.parents[1] / _REFUSED_NAME / self.folder.name
        folder.mkdir(parents=True, exist_ok=True)
        return Outbox(folder)

    def journals(self) -> list["Journal"]:
        """All the journals, oldest first."""
        return [Journal(path) for path in sorted(self.folder.iterdir()) if path.is_dir()]

    def ended_journals(self) -> list["Journal"]:
        """The journals that no process writes to any more."""
        return [journal for journal in self.journals() if not journal.has_writer()]

    def take_over(self, other: "Outbox") -> None:
        """Move the ended journals of another outbox into this one."""
        with other.delivery_lock, other.upload_lock:
            for journal in other.ended_journals():
                journal.folder.rename(self.folder / journal.folder.name)
                journal.lock_path.unlink(missing_ok=True)


def _upgrade(state: Path) -> None:
    """Move what waits in the outboxes of version 1 into those of this version."""
    for earlier_name, name in _EARLIER_NAMES.items():
        for folder in state.glob(f"{earlier_name}/*/"):
            earlier = Outbox(folder)
            if earlier.ended_journals():
                outbox = Outbox(state / name / folder.name)
                outbox.folder.mkdir(parents=True, exist_ok=True)
                if (folder / "address").exists():
                    write_text(outbox.folder / "address", earlier.address)
                outbox.take_over(earlier)


class Journal:
    """What one tracker logged, as a sender reads it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock_path = folder.with_suffix(".lock")

    def has_writer(self) -> bool:
        """Whether a living process still holds the journal open."""
        try:
            with FileLock(self.lock_path, blocking=False):
                return False
        except Timeout:
            return True

    def runs(self) -> set[str]:
        """The keys of the runs that the journal describes."""
        return {path.stem for path in self.folder.glob("*.json")}

    def open_runs(self) -> set[str]:
        """The keys of the runs that have been opened and not finished."""
        return {path.stem for path in self.folder.glob("*.open")}

    def description(self, run: str) -> dict[str, Any] | None:
        """What is needed to create the run, or None if a full disk or a power cut has lost that."""
        try:
            return json.loads((self.folder / f"{run}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def batches(self) -> Iterator[list[Event]]:
        """Yield the undelivered events. Asking for the next batch discards the one before."""
        segments = sorted(self.folder.glob("*.jsonl"))
        for segment in segments:
            start = self._delivered_bytes(segment)
            with segment.open("rb") as file:
                file.seek(start)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
            if newline:
                events = list(_parse(whole_lines))
                yield events
                end = start + len(whole_lines) + 1
                (self.folder / "cursor").write_text(json.dumps({segment.name: end}))
                for event in events:
                    if event.kind in ("artifact", "model") and not self._note_of(event).exists():
                        shutil.rmtree(self._note_of(event).with_suffix(""), ignore_errors=True)
            if segment != segments[-1]:
                segment.unlink()

    def add_upload(self, upload: Upload) -> None:
        """Keep an event's file until it is uploaded, however far the events have been delivered."""
        write_text(self._note_of(upload.event), json.dumps(upload))

    def uploads(self) -> list[Upload]:
        """The files that wait to be uploaded, oldest first."""
        by_number = {}
        for note in self.folder.glob("files/[0-9]*.json"):
            with suppress(FileNotFoundError):  # It has just been uploaded.
                event, *ids = json.loads(note.read_bytes())
                by_number[int(note.stem)] = Upload(Event(*event), *ids)
        return [by_number[number] for number in sorted(by_number)]

    def finish_upload(self, upload: Upload) -> None:
        """Delete the copy of a file that no longer waits, and its note."""
        note = self._note_of(upload.event)
        shutil.rmtree(note.with_suffix(""), ignore_errors=True)
        note.unlink(missing_ok=True)

    def _note_of(self, event: Event) -> Path:
        """The path of the note whose presence says that the event's file waits to be uploaded."""
        return (self.folder / event.content["file"]).parent.with_suffix(".json")

    def waiting(self) -> Counter[str]:
        """How many events of each kind are still to be delivered."""
        segments = self.folder.glob("*.jsonl")
        rests = (segment.read_bytes()[self._delivered_bytes(segment) :] for segment in segments)
        events = [event for rest in rests for event in _parse(rest)]
        events += [upload.event for upload in self.uploads() if upload.event not in events]
        return Counter(event.kind for event in events)

    def discard_events(self) -> None:
        """Delete the events of a journal that has ended and been delivered. Its uploads stay."""
        # In this order, whatever a kill leaves behind has no effect on the store.
        for path in [*self.folder.glob("*.jsonl"), *self.folder.glob("*.open")]:
            path.unlink()

    def remove_if_sent(self) -> None:
        """Delete the journal if it has ended and nothing in it waits."""
        is_open = any(self.folder.glob("*.jsonl")) or self.open_runs() or self.has_writer()
        if not (is_open or self.uploads()):
            shutil.rmtree(self.folder)
            self.lock_path.unlink(missing_ok=True)

    def _delivered_bytes(self, segment: Path) -> int:
        """How far a segment has been delivered.

        A lost cursor costs time only, as delivering twice is harmless.
        """
        try:
            return json.loads((self.folder / "cursor").read_bytes()).get(segment.name, 0)
        except (FileNotFoundError, ValueError):
            return 0


def _parse(lines: bytes) -> Iterator[Event]:
    for line in lines.split(b"\n"):
        with suppress(ValueError, TypeError):
            yield Event(*json.loads(line))


class JournalWriter:
    """The writer of a new journal in an outbox.

    It appends without a buffer, so that a killed process loses nothing that it logged.
    """

    def __init__(self, outbox: Outbox) -> None:
        self.folder = outbox.folder / f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}"
        # Locked before it exists, or a sender could take it for a dead process's.
        self._lock = FileLock(Journal(self.folder).lock_path, thread_local=False)
        self._lock.acquire()
        self.folder.mkdir()
        self._segment: FileIO | None = None
        self._segments = 0
        self._copies = 0

    def open_run(self, run: str, description: dict[str, Any]) -> None:
        """Store what is needed to create the run, and mark the run as open."""
        partial = self.folder / "description.partial"
        partial.write_text(json.dumps(description))
        partial.replace(self.folder / f"{run}.json")
        (self.folder / f"{run}.open").touch()
        self.append(run, "open", None)

    def adopt(self, journal: Journal, event: Event) -> None:
        """Copy an event of another journal, with all that it needs."""
        shutil.copy(journal.folder / f"{event.run}.json", self.folder)
        if event.kind in ("artifact", "model"):
            file = journal.folder / event.content["file"]
            destination = f"{event.content['folder']}/{file.name}".lstrip("/")
            self.append_file(event.run, event.kind, file, destination)
        else:
            self.append(event.run, event.kind, event.content)

    def finish_run(self, run: str, status: str) -> None:
        """Log the run's end with one of MLflow's statuses, and mark it as no longer open."""
        self.append(run, "finish", status)
        (self.folder / f"{run}.open").unlink(missing_ok=True)

    def append_file(self, run: str, kind: str, source: Path | bytes, destination: str) -> None:
        """Copy a file into the journal, and append the event that names it.

        Args:
            kind: `artifact` or `model`.
            source: The file, or its content.
            destination: Its relative path among the run's artifacts.
        """
        if {"", ".", ".."} & set(destination.split("/")):
            raise OSError(f"{destination!r} is not a plain relative path")
        self._copies += 1
        folder, _, name = destination.rpartition("/")
        relative = f"files/{self._copies}/{name}"
        copy = self.folder / relative
        copy.parent.mkdir(parents=True)
        try:
            if isinstance(source, bytes):
                copy.write_bytes(source)
            else:
                shutil.copyfile(source, copy)
        except OSError:
            shutil.rmtree(copy.parent, ignore_errors=True)
            raise
        self.append(run, kind, {"file": relative, "folder": folder})

    def append(self, run: str, kind: str, content: Any) -> None:
        """Append an event with the present time. Its content must be JSON-serialisable."""
        line = json.dumps(Event(run, kind, now_milliseconds(), content)).encode() + b"\n"
        if self._segment is None:
            self._segments += 1
            self._segment = FileIO(self.folder / f"{self._segments:06}.jsonl", "a")
        if self._segment.write(line) != len(line):
            # The next event must not be joined to the torn line.
            self._end_segment()
            raise OSError("the disk is full")
        if self._segment.tell() >= _SEGMENT_BYTES:
            self.flush()
            self._end_segment()

    def flush(self) -> None:
        """Force the present segment onto the disk."""
        if self._segment is not None:
            os.fsync(self._segment.fileno())

    def close(self) -> None:
        """End the journal, which any sender may then deliver and remove."""
        self._lock.release()
        self._end_segment()

    def _end_segment(self) -> None:
        segment = self._segment
        self._segment = None
        if segment is not None:
            segment.close()
