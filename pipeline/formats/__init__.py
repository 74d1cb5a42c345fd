"""The versions of what qsweep stores, and the migrations that bring older files up to them.

Each migration takes and gives plain data. The rest of the code knows only today's formats.
"""

from qsweep.errors import UserError

VERSIONS = {
    "params": 5,
    "policy": 7,
    "train folder": 5,
    "resume state": 7,
    "provenance": 2,
    "sweep records": 4,
    "benchmark": 2,
    "history": 1,
    "manifest": 1,
}
"""The current format version of each kind of stored file."""


def check_version(kind: str, version: int, source: object) -> None:
    """Raise `UserError` if a file's format is newer than this qsweep reads.

    Args:
        kind: A key of `VERSIONS`.
        version: The version that the file states.
        source: What the message calls the file, such as its path.
    """
    if version > VERSIONS[kind]:
        raise UserError(
            f"{source} has {kind} format version {version}, which is newer than this qsweep "
            f"reads ({VERSIONS[kind]}). Upgrade qsweep."
        )
