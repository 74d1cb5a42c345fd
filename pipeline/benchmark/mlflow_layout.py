"""How a benchmark is laid out in MLflow: one run for the whole, and one for each cell."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.colors import to_hex

from qsweep.files import digest
from qsweep.pipeline.benchmark.summary import BenchmarkSummary, Outcome
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.tracking.labels import params_read
from qsweep.pipeline.tracking.page import Page, seeds_page
from qsweep.pipeline.tracking.recorder import Recorder
from qsweep.pipeline.tracking.tracker import Tracker


class BenchmarkLayout:
    """The names, params and colours of a benchmark's runs in MLflow, and what is logged to each.

    A resumed benchmark reopens its runs. One with any other cell or seed gets new ones.
    """

    def __init__(
        self, tracker: Tracker, config: Config, outcomes: Sequence[Outcome], key: str
    ) -> None:
        self._tracker = tracker
        self._key = key
        name = config.tracking.run_name or f"{key[:4]} benchmark"
        params = dict(flatten(config.benchmark.model_dump(mode="json"), "benchmark."))
        self._whole = Recorder(tracker, key, name, params)
        self._cells: dict[tuple[str, str], Recorder] = {}
        self._agents = list(dict.fromkeys(outcome.cell.agent for outcome in outcomes))

    def recorder(self, outcome: Outcome) -> Recorder:
        """The recorder of a cell, whose run starts when it is first needed."""
        cell = outcome.cell
        place = cell.agent, cell.task
        if place not in self._cells:
            tags = {"agent": cell.agent, "task": cell.task, "study": self._key[:4]}
            # MLflow draws no run that is folded away, so a cell has no parent.
            self._cells[place] = Recorder(
                self._tracker,
                key=digest([self._key, place]),
                name=cell.name,
                params=tags | params_read(outcome.task),
                tags=tags,
                # As in the report, each agent has one colour on all tasks.
                colour=to_hex(f"C{self._agents.index(cell.agent)}"),
                charts={"eval_return": f"Returns/{cell.task}"},
            )
        return self._cells[place]

    def finish(self, summary: BenchmarkSummary, files: Sequence[Path]) -> None:
        """Log each cell's score and curve, and then the comparison and its files."""
        for outcome in summary.outcomes:
            self._finish_cell(outcome, summary)
        run = self._whole.run
        for agent, totals in summary.comparison.agents.items():
            run.latest({f"normalised_iqm {agent}": totals.estimates["iqm"].value})
        claims = [claim for _, claim, _ in summary.verdicts()]
        run.tags({"verdict": " ".join(claims)})
        size = f"A benchmark of {len(summary.outcomes)} cells"
        run.describe(Page(size, claims, report="report.html"))
        self._whole.log_files(files)
        run.trained_for(sum(recorder.seconds for recorder in self._cells.values()))
        run.finish("FAILED" if summary.failures else "FINISHED")

    def _finish_cell(self, outcome: Outcome, summary: BenchmarkSummary) -> None:
        cell = outcome.cell
        recorder = self.recorder(outcome)
        if outcome.iqm:
            recorder.run.latest(outcome.iqm.as_metrics("final_return"))
        page = seeds_page(outcome.iqm, len(outcome.scores) or len(outcome.failures))
        causes = [f"Seed {seed} failed: {cause}" for seed, cause in outcome.failures.items()]
        recorder.run.describe(replace(page, paragraphs=causes[:1]))
        band = summary.curves[cell.task][cell.agent]
        curve = [(curve_step, iqm.value) for curve_step, iqm in band]
        recorder.log_curve(f"Returns/{cell.task}", curve)
        recorder.log_baselines(summary.comparison.against_baselines[cell.agent][cell.task])
        recorder.run.trained_for(recorder.seconds)
        recorder.run.finish("FAILED" if outcome.failures else "FINISHED")
