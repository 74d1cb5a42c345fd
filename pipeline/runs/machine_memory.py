"""How much memory this process may have: the machine's, within its cgroups and `ulimit -v`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_FILES = {  # By controller: the limit's file, and what memory.stat calls memory in use.
    "": ("memory.max", "anon"),
    "memory": ("memory.limit_in_bytes", "total_rss"),
}


class Memory(NamedTuple):
    total: int
    available: int


def machine_memory() -> Memory:
    machine = psutil.virtual_memory()
    limits = [Memory(machine.total, machine.available), *_cgroup_limits(), *_address_space()]
    return Memory(*map(min, zip(*limits, strict=True)))


def _address_space() -> Iterator[Memory]:
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            left = max(limit - process.memory_info().vms, 0)
            yield Memory(left, left)


def _cgroup_limits() -> Iterator[Memory]:
    """Slurm and systemd set a limit on some group between the root and the process's own."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        (limit_file, in_use), group = CGROUP_FILES[controller], Path(own.lstrip("/"))
        for folder in (CGROUP_ROOT / controller / one for one in (group, *group.parents)):
            # A group without a limit has no such file, or the word "max" in it.
            with suppress(OSError, ValueError):
                limit, used = int((folder / limit_file).read_text()), 0
                with suppress(OSError, KeyError):
                    lines = (folder / "memory.stat").read_text().splitlines()
                    used = int(dict(map(str.split, lines))[in_use])
                yield Memory(limit, max(limit - used, 0))
