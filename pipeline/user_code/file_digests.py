"""Digests of files, which are remembered by each file's size and times."""

import hashlib
import json
import logging
import os
import stat
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import platformdirs

from qsweep.errors import QsweepError
from qsweep.files import digest, write_text

MISSING = "missing"
"""The digest of an input that does not exist or cannot be read."""
BYTES_WORTH_KEEPING = 2**22
"""How much a command must have read before it saves its digests for later ones."""
BYTES_TO_OPEN = 2**12
"""The cost of opening a file, as the number of bytes that take about as long to read."""
BYTES_WORTH_LOGGING = 2**31
"""How much a command reads before it explains the wait."""

logger = logging.getLogger("qsweep")


def state_of(status: os.stat_result) -> list[int]:
    """The parts of a file's status that change whenever it is written or replaced."""
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def last_change(status: os.stat_result) -> int:
    """When a file's content or metadata last changed, in nanoseconds since the epoch."""
    return max(status.st_mtime_ns, status.st_ctime_ns)


def cache_file(kind: str, project: Path) -> Path:
    """A file of the project's in the user's cache folder. It is safe to delete."""
    return platformdirs.user_cache_path("qsweep") / kind / f"{digest(str(project))}.json"


def read_cache(file: Path) -> dict[str, Any]:
    """The content of a cache file, which is empty if the file is missing or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}


def write_cache(file: Path, content: dict[str, Any]) -> None:
    """Write a cache file, and ignore a failure to."""
    with suppress(QsweepError):  # Without the cache, the next command only takes longer.
        write_text(file, json.dumps(content))


class FileDigests:
    """Reads a file again only once it has been written to, even in a later command."""

    def __init__(self, project: Path) -> None:
        self._cache = cache_file("digests", project)
        self._bytes_read = 0

    @cached_property
    def _known(self) -> dict[str, list[Any]]:
        """Each known file's `state_of` followed by its digest, by absolute path."""
        return read_cache(self._cache)

    def __call__(self, path: str, status: os.stat_result | None = None) -> str:
        """The digest of the file at this absolute path, whose status may be known already."""
        with suppress(OSError, ValueError):
            status = status or os.stat(path)  # noqa: PTH116 (A Path is slow for many files.)
            if stat.S_ISREG(status.st_mode):
                known = self._known.get(path)
                if known and known[:-1] == state_of(status):
                    return known[-1]
                return self._read(path, status)
        return MISSING

    def _read(self, path: str, status: os.stat_result) -> str:
        before = self._bytes_read
        self._bytes_read += status.st_size + BYTES_TO_OPEN
        if before < BYTES_WORTH_LOGGING <= self._bytes_read:
            logger.info("Reading %s and other data once, to notice any later change.", path)
        # A second write within one tick of the file system's clock would leave the same times.
        has_whole_seconds = status.st_mtime_ns % 10**9 == 0
        tick_ns = 2e9 if has_whole_seconds else 2e7
        is_settled = abs(time.time_ns() - last_change(status)) > tick_ns
        with Path(path).open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()[:20]
        if is_settled:
            self._known[path] = [*state_of(status), content]
        return content

    def save(self) -> None:
        """Keep the digests for later commands, if enough was read to make that worthwhile."""
        if self._bytes_read >= BYTES_WORTH_KEEPING:
            write_cache(self._cache, dict(self._known))
