"""The files that a user's code writes, such as its logs. Those writes are no change of input."""

import os
import stat
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from qsweep.pipeline.user_code.file_digests import (
    MISSING,
    FileDigests,
    cache_file,
    read_cache,
    state_of,
    write_cache,
)


class OwnWrites:
    """The digest that each file written by runs had when anyone else last changed it.

    That is kept from command to command, with the state in which the runs left the file. Another
    state shows that somebody has edited it since.
    """

    def __init__(self, project: Path, digests: FileDigests) -> None:
        self._cache = cache_file("written", project)
        self._digest_of = digests
        self.digests: dict[str, str] = {}
        """The digests by absolute path. A file that only runs have written counts as `MISSING`."""
        self._open: Counter[str] = Counter()
        self._lock = threading.Lock()
        for path, (left_as, before) in read_cache(self._cache).items():
            # A log that was open when its command was killed has no last state.
            is_as_left = left_as is None or left_as == _state(path)
            if Path(path).exists():
                self.digests[path] = before if is_as_left else digests(path)

    def add(self, path: str) -> None:
        """Record a file that was written by something that was not watched."""
        self.digests.setdefault(path, MISSING)

    def open(self, path: str) -> None:
        """Record that a process is about to write to a file, and may until `close` is called."""
        with self._lock:
            if path not in self.digests:
                self.digests[path] = self._digest_of(path)
            self._open[path] += 1
            # Code that writes thousands of files must not have this record rewritten for each.
            if len(self._open) < 100 or len(self._open) % 100 == 0:
                self._save()

    def close(self, paths: Iterable[str] = ()) -> None:
        """Record the state in which a process that has ended left these files."""
        with self._lock:
            self._open -= Counter(paths)
            self._save()

    def _save(self) -> None:
        entries = {
            path: [None if path in self._open else _state(path), before]
            for path, before in list(self.digests.items())
        }
        if entries:
            write_cache(self._cache, entries)


def _state(path: str) -> list[int]:
    with suppress(OSError):
        return state_of(Path(path).stat())
    return []


def redirected_output() -> set[tuple[int, int]]:
    """The device and inode of any file into which this command prints, as under `nohup`."""
    files = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                files.add((status.st_dev, status.st_ino))
    return files
