"""Showing how training goes: a bar on a terminal, plain lines elsewhere."""

import logging
import statistics
import sys
import time
from collections.abc import Mapping

from rich.console import Console
from rich.progress import Progress as Bar

from qsweep.pipeline.training.events import Ended, Event, Logged, Stepped
from qsweep.pipeline.training.job import Record

SECONDS_BETWEEN_LINES = 5.0
SECONDS_BETWEEN_DRAWS = 0.2

logger = logging.getLogger("qsweep")


class Progress:
    def __init__(self, records: Mapping[int, Record]) -> None:
        self._records = records
        self._returns: dict[int, float] = {}
        self._shown_at = time.monotonic()
        is_watched = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        self._bar = Bar(console=Console(stderr=True), auto_refresh=False, disable=not is_watched)
        self._task = self._bar.add_task("training", total=1)
        self._period = SECONDS_BETWEEN_DRAWS if is_watched else SECONDS_BETWEEN_LINES
        if is_watched:
            self._bar.start()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Logged) and "return" in event.row:
            self._returns[event.member.id] = event.row["return"]
        elif isinstance(event, Ended) and event.status == "diverged":
            logger.warning(
                "Seed %d diverged at step %s: its loss or weights are not finite.",
                event.member.seed,
                f"{event.step:,}",
            )
        elif isinstance(event, Stepped):
            now = time.monotonic()
            if now - self._shown_at >= self._period or min(event.progress) >= 1:
                self._shown_at = now
                self._show(event)

    def _show(self, event: Stepped) -> None:
        ended = sum(record.status != "running" for record in self._records.values())
        share = (ended + sum(part for part in event.progress if part < 1)) / len(self._records)
        text = f"step {event.step:,}"
        if self._returns:
            text += f", training return {statistics.fmean(self._returns.values()):.4g}"
        if self._bar.disable:
            logger.info("%3.0f%%  %s", 100 * min(share, 1), text)
        else:
            self._bar.update(self._task, completed=share, description=text, refresh=True)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
