"""Delivering on request what earlier commands left in the outbox."""

import logging
import sqlite3
from collections.abc import Callable

from qsweep.errors import QsweepError
from qsweep.files import project_root
from qsweep.pipeline.tracking.backend_store import local_store, store_address
from qsweep.pipeline.tracking.delivery import Delivery
from qsweep.pipeline.tracking.outbox import Outbox


def sync(redirect: bool, refused: bool, say: Callable[[str], None]) -> None:
    """Send the current store what waits for it, and raise if anything is left.

    Args:
        redirect: Whether to also send what was logged for other stores.
        refused: Whether to also offer again what the store has refused.
        say: Shows a line to the user.
    """
    root = project_root()
    try:
        if (store := local_store(root)) and store.database.exists():
            store.prepare()
        outbox = Outbox.of_current_store(root)
        if redirect:
            for other in outbox.of_other_stores():
                outbox.take_over(other)
        if refused:
            outbox.take_over(outbox.refused())
        elsewhere = [other.address for other in outbox.of_other_stores() if other.ended_journals()]
        report = Delivery(root).finish() if outbox.ended_journals() else None
    except (OSError, sqlite3.Error) as error:
        raise QsweepError(f"Could not sync with {store_address()}: {error}.") from error
    if report:
        for warning in report.warnings:
            logging.getLogger("qsweep").warning("%s", warning)
        if report.failure:
            raise QsweepError(
                f"MLflow at {store_address()} still cannot take everything ({report.failure}). "
                f"{outbox.still_to_send()} They are kept for the next `qsweep sync`."
            )
        say(
            f"Sent to {store_address()}: metric values {report.metrics}, files {report.files}, "
            f"runs ended {report.runs_ended}."
        )
    if elsewhere:
        raise QsweepError(
            f"Records still wait for {' and '.join(elsewhere)}. Point MLflow's variables at that, "
            f"or send them to {store_address()} with `qsweep sync --redirect`."
        )
    if not report:
        say("Nothing to send.")
