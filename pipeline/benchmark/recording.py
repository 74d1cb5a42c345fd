"""Mirroring a study into MLflow: one run for the whole, and one for each cell and its seeds."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.colors import to_hex

from qsweep.pipeline.benchmark.summary import Outcome, Summary
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.files import digest
from qsweep.pipeline.runs.job import CurveRow, Message, RunResult
from qsweep.pipeline.tracking.labels import params_read
from qsweep.pipeline.tracking.tracker import MlflowRun, Tracker
from qsweep.pipeline.tracking.training import log_baselines, log_model, measures
from qsweep.pipeline.training.task import make_task


class StudyRecording:
    """A resumed study reopens its runs. A study with any other cell or seed gets new ones."""

    def __init__(
        self, tracker: Tracker, config: Config, outcomes: Sequence[Outcome], key: str
    ) -> None:
        study, self._tracker, self._key = config.benchmark, tracker, key
        name = config.tracking.run_name or f"{self._key[:4]} benchmark"
        params = dict(flatten(study.model_dump(mode="json"), "benchmark."))
        self._study = tracker.run(self._key, name, params)
        self._runs: dict[tuple[str, str, int | None], MlflowRun] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        self._agents = list(dict.fromkeys(outcome.cell.agent for outcome in outcomes))

    def _run(self, outcome: Outcome, seed: int | None = None) -> MlflowRun:
        """A seed's run or, without a seed, its cell's. It starts when it is first needed."""
        cell = outcome.cell
        if (place := (cell.agent, cell.task, seed)) not in self._runs:
            tags = {"agent": cell.agent, "task": cell.task, "study": self._key[:4]}
            # MLflow draws no run that is folded away, so a cell has no parent.
            name, params, parent = cell.name, tags | params_read(make_task(cell.config)), None
            if seed is not None:
                name, params, parent = (
                    f"seed {seed}: {name}",
                    params | {"seed": seed},
                    self._run(outcome),
                )
            self._runs[place] = self._tracker.run(
                digest([self._key, place]), name, params, tags, parent
            )
            # As in the report, each agent has one colour on all tasks.
            self._runs[place].present(colour=to_hex(f"C{self._agents.index(cell.agent)}"))
        return self._runs[place]

    def __call__(self, outcome: Outcome, seed: int, message: Message) -> None:
        run = self._run(outcome, seed)
        if isinstance(message, CurveRow):
            values, column = measures(message.row), "eval_return"
            curve = {f"Returns/{outcome.cell.task}": values[column]} if column in values else {}
            run.metrics(int(message.row["step"]), values | curve)
        elif isinstance(message, RunResult):
            if message.policy:
                log_model(run, message.policy, outcome.cell.config, seed)
            run.metrics(
                0, {f"final_{name}": score for name, score in (message.scores or {}).items()}
            )
            self._seconds[outcome.cell.name] += message.seconds
            run.trained_for(message.seconds)
            run.finish("FINISHED" if message.policy else "FAILED")

    def fail(self, outcome: Outcome, seed: int) -> None:
        self._run(outcome, seed).tags({"error": outcome.failures[seed][:1000]})
        self._run(outcome, seed).finish("FAILED")

    def finish(self, summary: Summary, files: Sequence[Path]) -> None:
        # MLflow shows the value at the highest step, and a later call may have fewer failures.
        step = sum(len(outcome.scores) for outcome in summary.outcomes)
        for outcome in summary.outcomes:
            run = self._run(outcome)
            run.metrics(step, outcome.iqm.as_metrics("final_return") if outcome.iqm else {})
            for at, found in summary.curves[outcome.cell.task][outcome.cell.agent]:
                run.metrics(int(at), {f"Returns/{outcome.cell.task}": found.value})
            log_baselines(
                run,
                step,
                summary.comparison.against_baselines[outcome.cell.agent][outcome.cell.task],
            )
            run.trained_for(self._seconds[outcome.cell.name])
            run.finish("FAILED" if outcome.failures else "FINISHED")
        for agent, totals in summary.comparison.agents.items():
            self._study.metrics(step, {f"normalised_iqm {agent}": totals.estimates["iqm"].value})
        self._study.tags({"verdict": " ".join(claim for _, claim, _ in summary.verdicts())})
        self._study.describe([claim for _, claim, _ in summary.verdicts()], "report.html")
        for file in files:
            self._study.artifact(file, file.name)
        self._study.trained_for(sum(self._seconds.values()))
        self._study.finish("FAILED" if summary.failures else "FINISHED")
