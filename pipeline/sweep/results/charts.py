"""The charts of a sweep's report."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from qsweep.pipeline.analysis import plots
from qsweep.pipeline.analysis.curves import Band, band
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.space import GAMMA, Choices, Range
from qsweep.pipeline.config.write import label
from qsweep.pipeline.sweep.retest import Tested
from qsweep.pipeline.sweep.trials import Trial, ranked

# The colours of trials, in Matplotlib's notation.
START = "C0"
WINNER = "C1"
OTHER = "0.45"
UNFINISHED = "C3"


class Charts:
    """Draws a sweep's trials, with the starting params and the winner in colours of their own."""

    def __init__(self, config: Config, trials: Sequence[Trial]) -> None:
        self._trials = trials
        self._sign = config.sweep.sign
        self._winner = ranked(trials, self._sign)[0].number
        prefix = "normalised " if config.sweep.tasks else ""
        self._metric = config.sweep.scored_as
        self._curve_metric = prefix + config.tuned_metric
        self._steps = "% of each task's steps" if config.sweep.tasks else "environment steps"

    def test_curves(self, tested: Tested, baselines: Mapping[str, float]) -> Figure:
        """The learning curves of the starting params and the winner on the test seeds.

        Args:
            baselines: The score of each baseline to draw beside them, by its name.
        """

        def band_of(trial: Trial) -> Band:
            rows = [
                {"seed": result.seed, "step": step, "y": value}
                for result in trial.seeds
                for step, value in result.curve
            ]
            return band(rows, "y")

        curves = {"starting params": band_of(tested.start)}
        if self._winner != 0:
            curves[f"trial {self._winner}"] = band_of(tested.winner)
        title = "On the test seeds"
        return plots.bands({title: curves}, self._curve_metric, {title: baselines}, self._steps)

    def tuning_curves(self) -> Figure:
        """Each trial's learning curve, which ends in a cross if the trial has no value."""
        figure, axes = _panel(3.3)
        for trial in self._trials:
            if curve := trial.curve:
                colour = self._colour(trial)
                width = 0.5 if colour == OTHER else 2.4
                layer = 2 if colour == OTHER else 3
                steps, values = zip(*curve, strict=True)
                marker = "o" if len(curve) == 1 else None
                style: dict[str, Any] = {"linewidth": width, "markersize": 2 + 2 * width}
                axes.plot(steps, values, color=colour, marker=marker, zorder=layer, **style)
                if trial.value is None:
                    axes.plot(*curve[-1], "x", color=UNFINISHED)
        axes.set(title="On the tuning seeds", xlabel=self._steps, ylabel=self._curve_metric)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(axis="x", nbins=5)
        return figure

    def history(self) -> Figure:
        """Each trial's value by its number, and the best so far unless the sweep was a race."""
        figure, axes = _panel(2.8)
        values = {trial.number: trial.value for trial in self._trials if trial.value is not None}
        if all(trial.estimate is None for trial in self._trials):
            best = list(accumulate(values.values(), max if self._sign > 0 else min))
            numbers = [*values, self._trials[-1].number]
            axes.step(numbers, [*best, best[-1]], where="post", color=WINNER, zorder=0)
        self._scatter(axes, {trial.number: trial.number for trial in self._trials})
        axes.set_xlabel("trial")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return figure

    def slice(self, key: str, dimension: Choices | Range) -> Figure:
        """Each trial's value against its setting of one swept key."""
        figure, axes = _panel(2.8)
        values = {trial.number: trial.point[key] for trial in self._trials if key in trial.point}
        self._scatter(axes, _lay_out(axes, key, dimension, values))
        return figure

    def against_cost(self) -> Figure:
        """Each trial's value against the cost of one of its runs."""
        figure, axes = _panel(2.8)
        costs = {trial.number: trial.cost for trial in self._trials if trial.cost}
        scale = Range(min(costs.values()), max(costs.values()), log=True, step=None)
        self._scatter(axes, _lay_out(axes, "cost, in runs of the start", scale, costs))
        return figure

    def _colour(self, trial: Trial) -> str:
        if trial.number == 0:
            return START
        return WINNER if trial.number == self._winner else OTHER

    def _scatter(self, axes: Axes, places: dict[int, float]) -> None:
        """A dot at each complete trial's value, and a cross on the axis for each of the others."""
        shown = [trial for trial in self._trials if trial.number in places]
        # Trials often tie, so the start and the winner are drawn last, on top.
        dots = [trial for trial in shown if trial.value is not None]
        dots.sort(key=lambda trial: self._colour(trial) != OTHER)
        max_seeds = max(len(trial.seeds) for trial in self._trials)
        axes.scatter(
            [places[trial.number] for trial in dots],
            [trial.value or 0 for trial in dots],
            [40 * len(trial.seeds) / max_seeds for trial in dots],
            list(map(self._colour, dots)),
        )
        if others := [places[trial.number] for trial in shown if trial.value is None]:
            style: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(others, [0] * len(others), "x", color=UNFINISHED, **style)
        axes.set_ylabel(self._metric)


def importance_bars(shares: dict[str, float]) -> Figure:
    """A bar for the share of the scores' variance that each key explains."""
    figure, axes = _panel(0.9 + 0.32 * len(shares))
    axes.barh(list(shares), list(shares.values()), color=OTHER)
    axes.invert_yaxis()
    axes.set(xlabel="share of the scores' variance", xlim=(0, 1))
    return figure


def _panel(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(plots.NARROW, height), layout="constrained")
    return figure, figure.subplots()


def _lay_out(axes: Axes, key: str, dimension: Choices | Range, values: dict) -> dict[int, float]:
    """Set up the x axis for a key, and give each trial's place on it."""
    axes.set_xlabel(key)
    if isinstance(dimension, Choices):
        choices = [*dimension.values, *values.values()]
        names = list(dict.fromkeys(str(label(choice)) for choice in choices))
        axes.set_xticks(range(len(names)), names, rotation=20)
        axes.set_xlim(-0.5, len(names) - 0.5)
        return {number: names.index(str(label(value))) for number, value in values.items()}
    places = {number: value for number, value in values.items() if type(value) in (int, float)}
    if dimension.log and key == GAMMA:
        axes.set_xlabel(f"1 - {key}")
        places = {number: 1 - value for number, value in places.items()}
    if dimension.log and min(places.values(), default=0) > 0:
        # The labels are plain, since maths text is off for the sake of the user's own names.
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        is_narrow = max(places.values()) < 30 * min(places.values())
        axes.xaxis.set_minor_formatter(
            lambda x, _: f"{x:g}" if is_narrow and f"{x:e}"[0] in "25" else ""
        )
    return places
