"""Where a small chart's lines lie. The report draws six as SVG, which Matplotlib is slow to do."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from qsweep.pipeline.analysis.curves import Rows, by_step
from qsweep.pipeline.analysis.statistics import iqm

LEFT, RIGHT, TOP, BOTTOM = 58, 345, 8, 180
"""The plotting area, in the SVG's own units."""


@dataclass(frozen=True)
class Chart:
    """A chart's lines and ticks, in the SVG's own units."""

    lines: dict[str, tuple[str, str]]
    """The points of each label's IQM over seeds, and of its band from lowest to highest seed."""
    levels: dict[str, float]
    """The height of each baseline's line."""
    x_ticks: list[tuple[str, float]]
    y_ticks: list[tuple[str, float]]


@dataclass(frozen=True)
class _Axis:
    """A map from values between `low` and `high` to positions between `start` and `end`."""

    low: float
    high: float
    start: float
    end: float
    is_log: bool = False

    @classmethod
    def around(cls, values: np.ndarray, start: float, end: float, is_log: bool = False) -> "_Axis":
        values = np.log10(values[values > 0]) if is_log else values
        low, high = float(values.min()), float(values.max())
        if is_log:
            low, high = math.floor(low), math.ceil(high)
        margin = 0.04 * max(high - low, 1e-3 * abs(high)) or 0.5
        return cls(low=low - margin, high=high + margin, start=start, end=end, is_log=is_log)

    def place(self, values: ArrayLike) -> np.ndarray:
        if self.is_log:
            values = np.log10(np.maximum(values, 10**self.low))
        return np.interp(np.asarray(values), [self.low, self.high], [self.start, self.end]).round(1)

    def ticks(self) -> np.ndarray:
        locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=self.is_log, min_n_ticks=1)
        ticks = np.asarray(locator.tick_values(self.low, self.high))
        ticks = ticks[(self.low <= ticks) & (ticks <= self.high)]
        return 10**ticks if self.is_log else ticks


def chart_of(
    rows: Rows, labels: Mapping[str, str], levels: Mapping[str, float], is_log: bool
) -> Chart | None:
    """Lay out some columns of a run's curves, or return None if none has a finite value.

    Args:
        labels: The label of each column to draw.
        levels: The scores to draw as horizontal lines, by name.
        is_log: Whether the y axis is logarithmic, provided that some value is positive.
    """
    by_label = {label: by_step(rows, column) for column, label in labels.items()}
    curves = {
        label: (steps, np.array([(iqm(seeds), seeds.min(), seeds.max()) for seeds in values]))
        for label, (steps, values) in by_label.items()
        if values
    }
    if not curves:
        return None
    heights = np.concatenate([*(table.ravel() for _, table in curves.values()), [*levels.values()]])
    x = _Axis.around(np.concatenate([[0], *(steps for steps, _ in curves.values())]), LEFT, RIGHT)
    y = _Axis.around(heights, BOTTOM, TOP, is_log and bool((heights > 0).any()))
    lines = {}
    for label, (steps, table) in curves.items():
        middle, lowest, highest = (
            [f"{across},{up}" for across, up in zip(x.place(steps), column, strict=True)]
            for column in y.place(table).T
        )
        # The first point is given twice, so that a lone one shows as a dot.
        line = " ".join(middle[:1] + middle)
        band = " ".join(lowest + highest[::-1])
        lines[label] = (line, band)
    return Chart(
        lines=lines,
        levels={name: float(y.place(level)) for name, level in levels.items()},
        x_ticks=[
            (EngFormatter(sep="").format_eng(tick), float(x.place(tick))) for tick in x.ticks()
        ],
        y_ticks=[(f"{tick:g}", float(y.place(tick))) for tick in y.ticks()],
    )
