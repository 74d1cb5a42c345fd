"""The sweep's report: one HTML file, with its pictures inside it."""

import base64
import io
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from qsweep.pipeline.analysis.plots import finished, learning_curves
from qsweep.pipeline.analysis.statistics import ERROR_RATE, format_score
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.space import GAMMA, Choices, Range, Space, read_space
from qsweep.pipeline.files import write_text
from qsweep.pipeline.sweep.points import label
from qsweep.pipeline.sweep.result import SweepResult
from qsweep.pipeline.sweep.search import Retest
from qsweep.pipeline.sweep.study import importances
from qsweep.pipeline.sweep.trials import Trial, ranked

TEMPLATE = Path(__file__).with_name("report.html")
START, WINNER, OTHER, UNFINISHED = "C0", "C1", "0.45", "C3"


def write_report(
    config: Config, trials: Sequence[Trial], tested: Retest, result: SweepResult
) -> None:
    search, space = config.sweep, read_space(config.sweep.space)
    colours = [OTHER] * len(trials)
    colours[0], colours[result.winner] = START, WINNER
    shares = importances(space, trials, search.sign)
    figures = {
        "test": _test_curves(tested, search.metric),
        "history": _history(trials, colours, search.metric, search.sign),
        "slices": _slices(trials, colours, search.metric, space),
        "curves": _curves(trials, colours, search.metric),
        **({"importances": _importances(shares)} if shares else {}),
    }
    engine = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    engine.filters |= {"score": format_score, "label": label}
    page = engine.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        config=config,
        result=result,
        tested=tested,
        trials=trials,
        ranking=ranked(trials, search.sign),
        keys=list(space),
        error_rate=ERROR_RATE,
        pictures={name: _inlined(figure) for name, figure in figures.items()},
    )
    write_text(result.report, page)


def _inlined(figure: Figure) -> str:
    data = io.BytesIO()
    finished(figure).savefig(data, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()


def _test_curves(tested: Retest, metric: str) -> Figure:
    def rows(trial: Trial) -> list[dict[str, float]]:
        return [
            {"seed": seed.seed, "step": step, metric: value}
            for seed in trial.seeds
            for step, value in seed.curve
        ]

    curves = {"starting params": rows(tested.start)}
    if tested.winner.number:
        curves[f"trial {tested.winner.number}"] = rows(tested.winner)
    return learning_curves(curves, metric)


def _scatter(
    axes: Axes, places: dict[int, float], trials: Sequence[Trial], colours: list[str]
) -> None:
    """A dot at each complete trial's value, and a cross on the axis for each of the others."""
    # Trials often tie, so the start and the winner are drawn last, on top.
    order = sorted(places, key=lambda number: colours[number] != OTHER)
    values = {n: value for n in order if (value := trials[n].value) is not None}
    axes.scatter([places[n] for n in values], [*values.values()], c=[colours[n] for n in values])
    others = [place for number, place in places.items() if number not in values]
    along_axis = axes.get_xaxis_transform()
    if others:
        style: dict[str, Any] = {"color": UNFINISHED, "transform": along_axis, "clip_on": False}
        axes.plot(others, [0] * len(others), "x", **style)


def _history(trials: Sequence[Trial], colours: list[str], metric: str, sign: int) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    values = {trial.number: value for trial in trials if (value := trial.value) is not None}
    best = list(accumulate(values.values(), max if sign > 0 else min))
    axes.step([*values, len(trials) - 1], [*best, best[-1]], where="post", color=WINNER, zorder=0)
    _scatter(axes, {trial.number: trial.number for trial in trials}, trials, colours)
    axes.set(xlabel="trial", ylabel=f"{metric} on the tuning seeds")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _slices(trials: Sequence[Trial], colours: list[str], metric: str, space: Space) -> Figure:
    columns = min(len(space), 3)
    rows = -(-len(space) // columns)
    figure = Figure(figsize=(2 + 2.6 * columns, 2.8 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (key, dimension) in zip(panels, space.items(), strict=False):
        values = {trial.number: trial.point[key] for trial in trials if key in trial.point}
        _scatter(axes, _lay_out(axes, key, dimension, values), trials, colours)
    for axes in panels[len(space) :]:
        axes.set_visible(False)
    figure.supylabel(metric, fontsize="medium")
    return figure


def _lay_out(axes: Axes, key: str, dimension: Choices | Range, values: dict) -> dict[int, float]:
    """Set up the x axis for a key, and give each trial's place on it."""
    axes.set_xlabel(key)
    if isinstance(dimension, Choices):
        names = list(dict.fromkeys(str(label(v)) for v in [*dimension.values, *values.values()]))
        axes.set_xticks(range(len(names)), names, rotation=20)
        axes.set_xlim(-0.5, len(names) - 0.5)
        return {number: names.index(str(label(value))) for number, value in values.items()}
    places = {number: value for number, value in values.items() if type(value) in (int, float)}
    if dimension.log and key == GAMMA:
        axes.set_xlabel(f"1 - {key}")
        places = {number: 1 - value for number, value in places.items()}
    if dimension.log and min(places.values(), default=0) > 0:
        # Plain labels, since maths text is off for the sake of the user's own names.
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        is_narrow = max(places.values()) < 10 * min(places.values())
        axes.xaxis.set_minor_formatter(
            lambda x, _: f"{x:g}" if is_narrow and f"{x:e}"[0] in "235" else ""
        )
    return places


def _curves(trials: Sequence[Trial], colours: list[str], metric: str) -> Figure:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    for trial, colour in zip(trials, colours, strict=True):
        if curve := trial.curve:
            steps, values = zip(*curve, strict=True)
            width, layer = (0.6, 2) if colour == OTHER else (2.4, 3)
            axes.plot(steps, values, ".-", color=colour, linewidth=width, zorder=layer)
            if trial.value is None:
                axes.plot(*curve[-1], "x", color=UNFINISHED)
    axes.set(xlabel="environment steps per seed", ylabel=f"{metric} (IQM over seeds)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _importances(shares: dict[str, float]) -> Figure:
    figure = Figure(figsize=(8, 0.9 + 0.32 * len(shares)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(shares), list(shares.values()), color=OTHER)
    axes.invert_yaxis()
    axes.set_xlabel("share of importance")
    return figure
