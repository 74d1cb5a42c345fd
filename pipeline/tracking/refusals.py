"""Telling a record that MLflow will never take from a store that cannot take anything just now."""

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus
from typing import TypeVar

from mlflow.exceptions import MlflowException, RestException

from qsweep.pipeline.tracking.delivery import Report
from qsweep.pipeline.tracking.outbox import Event, Journal, JournalWriter, Outbox

Item = TypeVar("Item")

REFUSED = "MLflow refused a record"
PASSING = (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
"""The client errors that may pass, so that the same record is worth sending again."""


def status_of(error: Exception) -> int | None:
    """The HTTP status of an error, if it has one.

    MLflow's client reports it in one of three ways, depending on who answered.
    """
    if (response := getattr(error, "response", None)) is not None:
        return response.status_code
    if not isinstance(error, MlflowException):
        return None
    if match := re.search(r"failed with error code (\d+)", error.message):
        return int(match[1])
    if isinstance(error, RestException):
        # The error holds only the JSON body, in which a gateway need not repeat its status.
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        statuses = (getattr(frame.f_locals.get("response"), "status_code", 0) for frame in frames)
        return next(filter(None, statuses), None)
    return error.get_http_status_code()


def is_refusal(error: Exception) -> bool:
    """Whether the error says that the store will not take this record, however often it is sent."""
    status = status_of(error) or 0
    return 400 <= status < 500 and status not in PASSING


def refused_among(
    items: Sequence[Item], send: Callable[[Sequence[Item]], object]
) -> Iterator[tuple[Item, Exception]]:
    """Send the items, and yield those that are refused. MLflow refuses a whole batch for one."""
    try:
        if items:
            send(items)
    except Exception as error:
        if not is_refusal(error):
            raise
        if len(items) == 1:
            yield items[0], error
        else:
            middle = len(items) // 2
            yield from refused_among(items[:middle], send)
            yield from refused_among(items[middle:], send)


class RefusedEvents:
    """The events that the store has refused, which are kept for `qsweep sync --refused`."""

    def __init__(self, outbox: Outbox, report: Report) -> None:
        self._outbox = outbox
        self._report = report
        self._writer: JournalWriter | None = None

    def add(self, journal: Journal, event: Event, error: Exception) -> None:
        """Set aside a copy of the journal's event, and warn of the first such error."""
        if self._writer is None:
            self._writer = JournalWriter(self._outbox.refused())
        # Records and files are sent apart, and one warning is enough for both.
        if not any(warning.startswith(REFUSED) for warning in self._report.warnings):
            self._report.warn(
                f"{REFUSED} ({str(error).splitlines()[0][:300]}). What it refuses is "
                "set aside, and `qsweep sync --refused` offers it again."
            )
        self._writer.adopt(journal, event)

    def close(self) -> None:
        """End the journal of refused events, if one was begun."""
        if self._writer:
            self._writer.close()
