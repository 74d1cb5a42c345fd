"""Showing how training goes: a bar on a terminal, plain lines elsewhere."""

import logging
import statistics
import sys
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import Progress as ProgressBar

from qsweep.pipeline.runs.job import CurveRow, Message, Progressed

SECONDS_BETWEEN_LINES = 5.0
SECONDS_BETWEEN_DRAWS = 0.2

logger = logging.getLogger("qsweep")


class Progress:
    """An observer of the runs of these seeds."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._seeds, self._shares = seeds, [0.0] * len(seeds)
        self._returns: dict[int, float] = {}
        self._shown_at = time.monotonic()
        is_watched = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        console = Console(stderr=True)
        self._bar = ProgressBar(console=console, auto_refresh=False, disable=not is_watched)
        self._task = self._bar.add_task("training", total=1)
        self._period = SECONDS_BETWEEN_DRAWS if is_watched else SECONDS_BETWEEN_LINES
        if is_watched:
            self._bar.start()

    def __call__(self, index: int, message: Message) -> None:
        if isinstance(message, CurveRow):
            if "return" in message.row:
                self._returns[index] = message.row["return"]
            return
        seed, now = self._seeds[index], time.monotonic()
        self._shares[index] = message.progress if isinstance(message, Progressed) else 1
        if not isinstance(message, Progressed) and message.status == "diverged":
            logger.warning(
                "Seed %d diverged at step %s: its loss or weights are not finite.",
                *(seed, f"{message.step:,}"),
            )
        if now - self._shown_at >= self._period or min(self._shares) >= 1:
            self._shown_at, text = now, f"seed {seed}, step {message.step:,}"
            if index in self._returns:
                text += f", training return {self._returns[index]:.4g}"
            self._show(statistics.fmean(self._shares), text)

    def _show(self, share: float, text: str) -> None:
        if self._bar.disable:
            logger.info("%3.0f%%  %s", 100 * share, text)
        else:
            self._bar.update(self._task, completed=share, description=text, refresh=True)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
