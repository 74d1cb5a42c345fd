"""Messages for a table that cannot be read at all."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qsweep.errors import UserError


@contextmanager
def explaining_read_errors(path: Path) -> Iterator[None]:
    """Name the file in a failure to open, unpack or decode it."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Could not read {path}: {reason}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
