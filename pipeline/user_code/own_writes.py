"""The files that a user's code writes, such as its logs. Those writes are no change of input."""

import os
import stat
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
    """For each file that runs write, the digest that it had when anyone else last changed it.

    That is kept from command to command, with the state in which the runs left the file. Another
    state shows that somebody has edited it since.
    """

    def __init__(self, project: Path, digests: FileDigests) -> None:
        self._cache = cache_file("written", project)
        self.digests: dict[str, str] = {}
        """By absolute path. A file that only runs have written counts as `MISSING`."""
        for path, (left_as, before) in read_cache(self._cache).items():
            # A command that was killed could not note the state in which it left the file.
            is_as_left = left_as is None or left_as == _state(path)
            if Path(path).exists():
                self.digests[path] = before if is_as_left else digests(path)
        self._save(is_last=False)

    def add(self, path: str) -> None:
        if path not in self.digests:
            self.digests[path] = MISSING
            # Code that writes thousands of files must not rewrite this record for each.
            if len(self.digests) < 100 or len(self.digests) % 100 == 0:
                self._save(is_last=False)

    def finish(self) -> None:
        self._save(is_last=True)

    def _save(self, is_last: bool) -> None:
        if entries := list(self.digests.items()):
            states = {path: [_state(path) if is_last else None, was] for path, was in entries}
            write_cache(self._cache, states)


def _state(path: str) -> list[int]:
    with suppress(OSError):
        return state_of(Path(path).stat())
    return []


def redirected_output() -> set[tuple[int, int]]:
    """The device and inode of any file into which this command prints, as under `nohup`."""
    files = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
                files.add((found.st_dev, found.st_ino))
    return files
