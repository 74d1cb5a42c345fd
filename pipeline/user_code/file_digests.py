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
BYTES_WORTH_KEEPING = 2**22
BYTES_TO_OPEN = 2**12
"""Opening a file takes about as long as reading this much of it."""
BYTES_WORTH_A_WORD = 2**31

logger = logging.getLogger("qsweep")


def state_of(found: os.stat_result) -> list[int]:
    """What changes whenever a file is written or replaced."""
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def last_change(found: os.stat_result) -> int:
    return max(found.st_mtime_ns, found.st_ctime_ns)


def cache_file(kind: str, project: Path) -> Path:
    """A file of the project's in the user's cache folder. It is safe to delete."""
    return platformdirs.user_cache_path("qsweep") / kind / f"{digest(str(project))}.json"


def read_cache(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}


def write_cache(file: Path, content: dict[str, Any]) -> None:
    with suppress(QsweepError):  # Without the cache, the next command only takes longer.
        write_text(file, json.dumps(content))


class FileDigests:
    """Reads a file again only once it has been written to, even in a later command."""

    def __init__(self, project: Path) -> None:
        self._cache = cache_file("digests", project)
        self._bytes_read = 0

    @cached_property
    def _known(self) -> dict[str, list[Any]]:
        return read_cache(self._cache)

    def __call__(self, path: str, found: os.stat_result | None = None) -> str:
        """The digest of the file at this absolute path, whose status may be known already."""
        with suppress(OSError, ValueError):
            found = found or os.stat(path)  # noqa: PTH116 (A Path is slow for many files.)
            if stat.S_ISREG(found.st_mode):
                known = self._known.get(path)
                is_known = known is not None and known[:-1] == state_of(found)
                return known[-1] if known and is_known else self._read(path, found)
        return MISSING

    def _read(self, path: str, found: os.stat_result) -> str:
        before = self._bytes_read
        self._bytes_read += found.st_size + BYTES_TO_OPEN
        if before < BYTES_WORTH_A_WORD <= self._bytes_read:
            logger.info("Reading %s and other data once, to notice any later change.", path)
        # A second write within one tick of the file system's clock would leave the same times.
        tick = 2e9 if found.st_mtime_ns % 10**9 == 0 else 2e7
        is_settled = abs(time.time_ns() - last_change(found)) > tick
        with Path(path).open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()[:20]
        if is_settled:
            self._known[path] = [*state_of(found), content]
        return content

    def save(self) -> None:
        if self._bytes_read >= BYTES_WORTH_KEEPING:
            write_cache(self._cache, dict(self._known))
