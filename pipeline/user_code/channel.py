"""Messages between a command and a process that it has started, over two pipes."""

import pickle
import struct
import threading
from contextlib import suppress
from typing import IO, Any

LENGTH = struct.Struct("<Q")


class Channel:
    """Sends tuples of a kind and its arguments. Any thread may send, and one receives."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader = reader
        self._writer = writer
        self._lock = threading.RLock()

    def send(self, *message: Any) -> None:
        """Send one message. It is dropped if the other side has gone."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        # If the other side has gone, `receive` says so.
        with self._lock, suppress(OSError, ValueError):
            self._writer.write(LENGTH.pack(len(data)) + data)
            self._writer.flush()

    def receive(self) -> tuple[Any, ...] | None:
        """The next message, or None once the other side has gone."""
        with suppress(OSError, struct.error):
            (length,) = LENGTH.unpack(self._reader.read(LENGTH.size))
            if len(data := self._reader.read(length)) == length:
                return pickle.loads(data)
        self._reader.close()
        return None

    def descriptors(self) -> tuple[int, int]:
        """The file descriptors of the reading pipe and the writing pipe."""
        return self._reader.fileno(), self._writer.fileno()

    def close(self) -> None:
        """Tell the other side that nothing follows."""
        with self._lock, suppress(OSError):
            self._writer.close()
