"""Pictures of results. Plain `Figure` objects, so no window or global state is involved."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter

from qsweep.files import replacing
from qsweep.pipeline.analysis.baselines import AgainstBaseline
from qsweep.pipeline.analysis.curves import Band, Rows, by_step
from qsweep.pipeline.analysis.statistics import Estimate, Scores, iqm

WIDE = 8.0
"""The usual width of a figure, in inches."""
NARROW = 4.8
"""The width in inches that suits a column of a paper, and stays readable on a phone."""

_LINE_STYLES = ("-", "--", "-.", ":")
_COLOURS = 10
_MAX_LABEL = 40
_PROFILE_POINTS = 400


def save(figure: Figure, path: Path) -> None:
    """Write a PNG whose bytes depend on the figure alone."""
    figure.set_dpi(120)
    with replacing(path) as partial:
        # `savefig` would draw it twice.
        FigureCanvasAgg(figure).print_png(
            partial, metadata={"Software": None}, pil_kwargs={"compress_level": 3}
        )


def save_pdf(figure: Figure, path: Path) -> None:
    """Write a PDF that has no date in it."""
    # Many conferences refuse the Type 3 fonts that Matplotlib embeds by default.
    with replacing(path) as partial, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(partial, metadata={"CreationDate": None, "Creator": None, "Producer": None})


def learning_curves(
    curves: Mapping[str, Rows], column: str, *, title: str = "", baselines: Mapping[str, float] = {}
) -> Figure:
    """Plot each name's IQM of `column` over seeds, in a band from the lowest seed to the highest.

    Args:
        baselines: The scores to draw as horizontal lines, by name.
    """
    figure = Figure(figsize=(WIDE, 4.3), layout="constrained")
    axes = figure.subplots()
    legend: list[tuple[Artist, str]] = []
    for index, (name, rows) in enumerate(curves.items()):
        steps, values = by_step(rows, column)
        if not values:
            continue
        legend.append((_draw_seeds(axes, steps, values, index), name))
    if not legend:
        axes.text(0.5, 0.6, f"No {column} was recorded", ha="center", transform=axes.transAxes)
    legend += [(line, name) for name, line in _draw_baselines(axes, baselines).items()]
    axes.set(title=title, xlabel="environment steps per seed")
    axes.set_ylabel(f"{column}\n(IQM over seeds; band: lowest to highest)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    _add_legend(figure, legend)
    return finished(figure)


def bands(
    panels: Mapping[str, Mapping[str, Band]],
    label: str,
    baselines: Mapping[str, Mapping[str, float]],
    x_label: str = "environment steps",
) -> Figure:
    """Plot a panel for each title, with every name's IQM in its 95% interval.

    Args:
        panels: The curves, by title and then by name.
        label: The label of the y axis.
        baselines: The scores to draw as horizontal lines, by title and then by name.
    """
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(3.4 * columns, NARROW), 0.3 + 2.8 * rows), layout="constrained")
    legend: dict[str, Artist] = {}
    order = dict.fromkeys(name for levels in baselines.values() for name in levels)
    for place, (title, curves) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        for index, (name, band) in enumerate(curves.items()):
            style = _style(index)
            steps = [step for step, _ in band]
            values = [estimate.value for _, estimate in band]
            marker = "o" if len(band) < 3 else ""
            (legend[name],) = axes.plot(steps, values, marker=marker, **style)
            ends = np.array([(estimate.low, estimate.high) for _, estimate in band], float)
            lows, highs = ends.reshape(-1, 2).T
            axes.fill_between(steps, lows, highs, color=style["color"], alpha=0.2, linewidth=0)
        legend |= _draw_baselines(axes, baselines.get(title, {}), list(order))
        axes.set(title=_short(title), xlabel=x_label, ylabel=label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(axis="x", nbins=5)
    _add_legend(figure, [(line, name) for name, line in legend.items()])
    return finished(figure)


def against_baselines(
    panels: Mapping[str, tuple[Estimate, Mapping[str, AgainstBaseline]]],
) -> Figure:
    """A row for each title: the scores of the agent and its baselines, and their differences."""
    heights = [1.3 + 0.35 * len(verdicts) for _, verdicts in panels.values()]
    figure = Figure(figsize=(WIDE, sum(heights) + 0.3), layout="constrained")
    grid = figure.subplots(len(panels), 2, squeeze=False, height_ratios=heights)
    for (left, right), (title, (agent, verdicts)) in zip(grid, panels.items(), strict=True):
        scores = {name: baseline.iqm for name, baseline in verdicts.items()}
        differences = {name: baseline.verdict.difference for name, baseline in verdicts.items()}
        words = [baseline.verdict.word for baseline in verdicts.values()]
        _draw_intervals(left, {"the agent": agent} | scores)
        left.set_title(f"Return, {_short(title)}")
        _draw_intervals(right, differences, first_colour=1)
        right.set_yticks(range(len(verdicts)), words)
        right.set(title="The agent minus the baseline", ylim=(len(verdicts) - 0.5, -1.5))
        right.yaxis.tick_right()
        right.axvline(0, color="grey", linestyle=":")
    figure.supxlabel("IQM over seeds, with 95% intervals", fontsize="medium")
    return finished(figure)


def intervals(panels: Mapping[str, Mapping[str, Estimate]], label: str) -> Figure:
    """Plot one panel per statistic, with a bar per agent. `label` names the score."""
    agents = len(next(iter(panels.values())))
    figure = Figure(figsize=(2 + 2.6 * len(panels), 1.4 + 0.4 * agents), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, estimates) in zip(row, panels.items(), strict=True):
        _draw_intervals(axes, estimates)
        axes.set_title(title)
    figure.supxlabel(f"{label}, with 95% intervals", fontsize="medium")
    return finished(figure)


def improvement(chances: Mapping[str, Estimate], baseline: str, width: float = WIDE) -> Figure:
    """Each agent's probability of improving on `baseline`."""
    figure = Figure(figsize=(width, 1.4 + 0.4 * len(chances)), layout="constrained")
    axes = figure.subplots()
    _draw_intervals(axes, chances, first_colour=1)
    axes.axvline(0.5, color="grey", linestyle=":")
    axes.set_xlim(-0.02, 1.02)
    figure.suptitle(f"Probability of improvement over {_short(baseline)}")
    figure.supxlabel("chance that a run is the better one, with 95% interval", fontsize="medium")
    return finished(figure)


def performance_profiles(
    agents: Mapping[str, Sequence[Scores]], label: str, maximize: bool = True, width: float = WIDE
) -> Figure:
    """Plot the share of each agent's runs that beat each score, weighting every task equally.

    Args:
        agents: Each agent's scores by its name, as an array over seeds for each task.
        label: The name of the score, for the x axis.
    """
    figure = Figure(figsize=(width, 1.5 + 0.35 * width), layout="constrained")
    axes = figure.subplots()
    runs = np.concatenate([task for tasks in agents.values() for task in tasks])
    # A few runs far out, as on Atari, would squeeze all the others against one edge.
    low, high = np.quantile(runs, [0.02, 0.95] if runs.size > 200 else [0, 1])
    margin = 0.03 * (high - low) or 1.0
    thresholds = np.linspace(low - margin, high + margin, _PROFILE_POINTS)
    beats = np.greater if maximize else np.less
    legend: list[tuple[Artist, str]] = []
    for index, (name, tasks) in enumerate(agents.items()):
        shares = np.mean([beats(task[:, None], thresholds).mean(axis=0) for task in tasks], axis=0)
        legend.append((axes.plot(thresholds, shares, **_style(index))[0], name))
    axes.set(title="Performance profiles", xlabel=label, ylim=(-0.02, 1.02))
    axes.set_ylabel(f"share of runs {'above' if maximize else 'below'} this score")
    _add_legend(figure, legend)
    return finished(figure)


def _draw_seeds(axes: Axes, steps: Sequence[float], values: Sequence[Scores], index: int) -> Artist:
    style = _style(index)
    marker = "o" if len(steps) < 3 else ""
    (line,) = axes.plot(steps, [iqm(seeds) for seeds in values], marker=marker, **style)
    lows = [seeds.min() for seeds in values]
    highs = [seeds.max() for seeds in values]
    axes.fill_between(steps, lows, highs, color=style["color"], alpha=0.15, linewidth=0)
    return line


def _draw_baselines(
    axes: Axes, levels: Mapping[str, float], order: Sequence[str] = ()
) -> dict[str, Artist]:
    """Draw a line at each level. A name's place in `order` gives it one style in every panel."""
    lines: dict[str, Artist] = {}
    for name, level in levels.items():
        place = list(order or levels).index(name)
        colour = "grey" if place < 2 else "black"
        lines[name] = axes.axhline(level, color=colour, linewidth=1, dashes=(1 + 2 * place, 2))
    return lines


def _draw_intervals(axes: Axes, estimates: Mapping[str, Estimate], first_colour: int = 0) -> None:
    for row, estimate in enumerate(estimates.values()):
        colour = _style(first_colour + row)["color"]
        if estimate.low is not None and estimate.high is not None:
            width = estimate.high - estimate.low
            axes.barh(row, width, 0.6, left=estimate.low, color=colour, alpha=0.6)
        axes.vlines(estimate.value, row - 0.3, row + 0.3, color="black")
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(estimates)), [_short(name) for name in estimates], parse_math=False)
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)


def _style(index: int) -> dict[str, Any]:
    cycle, colour = divmod(index, _COLOURS)
    return {"color": f"C{colour}", "linestyle": _LINE_STYLES[cycle % len(_LINE_STYLES)]}


def _short(name: str) -> str:
    half = _MAX_LABEL // 2
    return name if len(name) <= _MAX_LABEL else f"{name[:half]}…{name[-half:]}"


def _add_legend(figure: Figure, entries: Iterable[tuple[Artist, str]]) -> None:
    # Labels set on the artists would be hidden if they began with an underscore.
    labels = {artist: _short(name) for artist, name in entries}
    if labels:
        column_inches = 0.7 + 0.08 * max(map(len, labels.values()))
        columns = max(int(figure.get_figwidth() / column_inches), 1)
        figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / columns))
        figure.legend(
            labels, labels.values(), loc="outside lower center", ncols=columns, frameon=False
        )


def finished(figure: Figure) -> Figure:
    """Give a figure the common style, and keep its text from being read as mathematics."""
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure
