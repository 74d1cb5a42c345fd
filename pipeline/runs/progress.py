"""Showing how training goes: a bar on a terminal, plain lines elsewhere."""

import logging
import statistics
import sys
import time
from collections.abc import Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as ProgressBar

from qsweep.pipeline.training.events import describe_step
from qsweep.pipeline.training.job import CurveRow, Job, Message, Progressed

SECONDS_BETWEEN_LINES = 5.0
SECONDS_BETWEEN_DRAWS = 0.2
SHARE_FOR_A_FORECAST = 0.02
"""The share of the work after which the time left is shown, unless a whole run is done first.

Until then, the time so far is mostly that of starting up.
"""

logger = logging.getLogger("qsweep")


class Progress:
    """An observer of some jobs, which shows how far they have come together."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._shares = dict.fromkeys(jobs, 0.0)
        """The share of each job that is done."""
        self._returns: dict[Job, float] = {}
        self._trained: set[Job] = set()
        """The runs that were not simply reused, which alone tell how fast the work goes."""
        self._started_at = self._shown_at = time.monotonic()
        is_watched = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        self._bar = ProgressBar(
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            disable=not is_watched,
        )
        self._task = self._bar.add_task("training", total=1)
        self._period = SECONDS_BETWEEN_DRAWS if is_watched else SECONDS_BETWEEN_LINES
        if is_watched:
            self._bar.start()

    def __call__(self, job: Job, message: Message) -> None:
        if isinstance(message, CurveRow):
            if message.is_new:
                self._trained.add(job)
            if "return" in message.row:
                self._returns[job] = message.row["return"]
            return
        name = job.name
        now = time.monotonic()
        self._shares[job] = 1
        if isinstance(message, Progressed):
            self._shares[job] = message.progress
            self._trained.add(job)
        elif message.status == "diverged":
            logger.warning(
                "%s diverged at %s: its loss or weights are not finite.",
                name[0].upper() + name[1:],
                describe_step(message.step),
            )
        is_last = not isinstance(message, Progressed) and min(self._shares.values()) >= 1
        if now - self._shown_at >= self._period or is_last:
            self._shown_at = now
            text = f"{self._time_left(now)}{name}, {describe_step(message.step)}"
            if job in self._returns:
                text += f", training return {self._returns[job]:.4g}"
            self._show(statistics.fmean(self._shares.values()), text)

    def give_up(self, job: Job) -> None:
        """Count a job that has failed as done, and leave it out of the estimate of speed."""
        self._shares[job] = 1
        self._trained.discard(job)

    def _time_left(self, now: float) -> str:
        done = sum(self._shares[job] for job in self._trained)
        left = len(self._shares) - sum(self._shares.values())
        if not left or done < min(1, SHARE_FOR_A_FORECAST * len(self._shares)):
            return ""
        seconds_left = round((now - self._started_at) * left / done)
        return f"{timedelta(seconds=seconds_left)} left, "

    def _show(self, share: float, text: str) -> None:
        if self._bar.disable:
            logger.info("%3.0f%%  %s", 100 * share, text)
        else:
            self._bar.update(self._task, completed=share, description=text, refresh=True)

    def close(self) -> None:
        """Stop the bar, if one is shown."""
        if not self._bar.disable:
            self._bar.stop()
