"""What a sweep's page in MLflow says while it runs and at its end, and the view of its trials."""

import base64
import io
from collections.abc import Mapping, Sequence

from PIL import Image

from qsweep.pipeline.analysis.pages import as_png
from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.axes import is_number
from qsweep.pipeline.sweep.points import Point, Points, changes, describe
from qsweep.pipeline.sweep.results.advice import Advice
from qsweep.pipeline.sweep.results.charts import Charts
from qsweep.pipeline.sweep.results.outcome import Outcome
from qsweep.pipeline.sweep.results.report import SearchCharts
from qsweep.pipeline.sweep.trials import SweepResult, Trial
from qsweep.pipeline.tracking import views
from qsweep.pipeline.tracking.page import Page, counted

TRIALS_BEATEN = "trials_beaten"
"""The metric that counts the trials which rank below one, so that the winner has the most."""
IMPORTANCES = "What mattered"
MAX_WORDS_ON_AN_AXIS = 30
"""The most different words that MLflow's parallel coordinates draw on one axis."""
SMALL_PIXELS = 350
"""The width of a chart of which two fit side by side. A description cannot scale a picture."""

Pictures = dict[str, dict[str, bytes]]
"""PNG files, by the heading that they stand under and then by their paths among the artifacts."""


class SweepPages:
    """The pages and the view of one sweep.

    Args:
        view_id: The id of the saved view of its trials.
    """

    def __init__(self, config: Config, name: str, view_id: str) -> None:
        self._config = config
        self._name = name
        self._view_id = view_id
        self._start = Points(config).start()
        self.keys = list(Points(config).searched())
        self._links = {
            "All trials": views.view_link(view_id),
            "Charts of the trials": views.view_link(view_id, as_charts=True),
        }

    def running(self, trials: Sequence[Trial], leader: Trial | None, share: float | None) -> Page:
        """The page of a sweep that has had these trials.

        Args:
            share: How much of its limit the search has used, or None if only the test is left.
        """
        stage = "Testing" if share is None else f"{share:.0%} done"
        progress = f"{stage}, {counted(len(trials), 'trial')}"
        if leader is None:
            return Page(f"{progress}, no score yet", links=self._links)
        score = format_score(leader.value or 0)
        remark = " It does not meet the constraints." if leader.excess else ""
        details = (
            f"Trial {leader.number} has {self._setting(leader.point)}. Its score is the IQM of "
            f"{self._config.sweep.scored_as} on {counted(len(leader.seeds), 'tuning seed')}, and "
            f"may be partly luck.{remark}"
        )
        summary = f"{progress}: trial {leader.number} leads with {score}"
        return Page(summary, [details], links=self._links)

    def finished(self, result: SweepResult, outcome: Outcome, pictures: Pictures) -> Page:
        """The page of a sweep that has its result."""
        advice = Advice(outcome)
        tested = outcome.tested
        kind = "test seed" if tested.has_test else "tuning seed"
        seeds = counted(len(tested.winner.seeds), kind)
        scores = f"Trial {result.winner} won, with {self._setting(tested.winner.point)}. "
        scores += f"Its {tested.search.scored_as} on {seeds} is {result.score}"
        if result.winner:
            scores += f", and the start's is {result.start_score}. Verdict: {result.verdict.word}"
        is_of_a_rejected_winner = result.winner and result.decision == "keep"
        score = f"winner {result.score}" if is_of_a_rejected_winner else result.score
        unclear = [] if pictures[IMPORTANCES] else ["No key showed a clear effect."]
        summary = f"{outcome.headline}: {score} on {seeds}"
        # The row of a sweep that may go on cannot have the winner's params, which could change.
        if outcome.records.ending == "time" and result.winner:
            summary += f", with {self._setting(tested.winner.point)}"
        return Page(
            summary=summary,
            paragraphs=[
                f"{scores}. {advice.next_step}",
                advice.why_it_ended,
                *result.advice,
                *unclear,
            ],
            report="report.html",
            links=self._links,
            pictures={heading: list(files) for heading, files in pictures.items()},
        )

    def _setting(self, point: Point) -> str:
        return describe(changes(point, self._start)) or "the starting params"

    def pictures(self, outcome: Outcome, charts: SearchCharts) -> Pictures:
        """The report's charts, and the curves on the test seeds with their intervals."""
        tested = outcome.tested
        shares = {"importances": _png(charts.importances)} if charts.importances else {}
        curves = {}
        if tested.has_test and tested.winner.curve:
            figure = Charts(self._config, outcome.records.trials).test_curves(tested, {})
            curves["test-seeds"] = as_png(figure)
        curves |= {f"tuning-seeds-{n}": _png(url) for n, url in enumerate(charts.curves, start=1)}
        slices = {f"score-{n:02}": _png(url) for n, url in enumerate(charts.slices, start=1)}
        legend = "The winner is orange, the start is blue, and a cross has no score"
        by_heading = {
            IMPORTANCES: shares,
            f"The score by trial, cost and key. {legend}": _small(slices),
            "Learning curves": _small(curves),
        }
        return {
            heading: {f"charts/{name}.png": content for name, content in files.items()}
            for heading, files in by_heading.items()
        }

    def view(self, trials: Sequence[Trial], is_ranked: bool) -> views.View:
        """The view of the sweep's trials, which goes by their values until they have ranks."""
        metrics = ["rank"] if is_ranked else []
        metrics += ["value", "seeds", "cost"]
        columns = [views.column("metrics", name) for name in metrics]
        columns += [views.column("params", key) for key in self.keys]
        values = {key: [trial.point.get(key) for trial in trials] for key in self.keys}
        varied = {key: own for key, own in values.items() if len(set(map(repr, own))) > 1}
        lines = views.parallel_coordinates(_axes(varied), TRIALS_BEATEN if is_ranked else "value")
        effects = [views.scatter("PARAM", key, "value") for key in varied]
        if len({trial.cost for trial in trials if trial.cost}) > 1:
            effects.insert(0, views.scatter("METRIC", "cost", "value"))
        return views.View(
            id=self._view_id,
            name=f"Trials of {self._name}",
            search=f"{views.OWN_CHILDREN} AND tags.trial != ''",
            order_by=columns[0],
            ascending=is_ranked or self._config.sweep.sign < 0,
            columns=columns,
            sections={"Keys that all trials have": [lines], "Each key": effects},
        )


def _axes(values: Mapping[str, Sequence[object]]) -> list[str]:
    """The keys that parallel coordinates can draw for every trial.

    MLflow silently leaves out each line that has a word on an axis of numbers, or the reverse, and
    that could be the winner's.
    """

    def can_draw(own: Sequence[object]) -> bool:
        if any(map(is_number, own)):
            return all(map(is_number, own))
        return len(set(map(repr, own))) <= MAX_WORDS_ON_AN_AXIS

    return [key for key, own in values.items() if can_draw(own)]


def _small(files: Mapping[str, bytes]) -> dict[str, bytes]:
    small = {}
    for name, content in files.items():
        image = Image.open(io.BytesIO(content)).convert("RGB")
        image.thumbnail((SMALL_PIXELS, image.height))
        data = io.BytesIO()
        image.save(data, "PNG", compress_level=3)
        small[name] = data.getvalue()
    return small


def _png(data_url: str) -> bytes:
    return base64.b64decode(data_url.partition(",")[2])
