"""How a sweep is laid out in MLflow: a parent run, with a child for each trial."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qsweep.files import digest
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.search_schema import SweepConfig
from qsweep.pipeline.sweep.inputs import MAY_GROW
from qsweep.pipeline.sweep.points import trial_config
from qsweep.pipeline.sweep.results.mlflow_pages import TRIALS_BEATEN, SweepPages
from qsweep.pipeline.sweep.results.outcome import Outcome
from qsweep.pipeline.sweep.results.report import SearchCharts
from qsweep.pipeline.sweep.results.winner_folder import WinnerRuns
from qsweep.pipeline.sweep.search import Observer, Search
from qsweep.pipeline.sweep.strategy import strategy_name
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Curve, SweepResult, Trial, places
from qsweep.pipeline.tracking.backend_store import SERIES_TAG
from qsweep.pipeline.tracking.labels import params_read
from qsweep.pipeline.tracking.recorder import Recorder
from qsweep.pipeline.tracking.tracker import Status, Tracker
from qsweep.pipeline.tracking.views import View
from qsweep.pipeline.training.job import Job

SEEDS = "train.seeds"
STATUS: dict[str, Status] = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "FAIL": "FAILED"}
# The winner and the starting params have the same colours as in the report.
WINNER_ORANGE = "#ff7f0e"
START_BLUE = "#1f77b4"
GREY = "#b0b0b0"
NOT_SET = "not set"
"""The param of a searched key that a trial lacks, which MLflow would draw at a made-up value."""


class SweepLayout(Observer):
    """The names, params and colours of a sweep's runs in MLflow, and what is logged to each.

    A resumed or extended sweep reopens its trials' runs, and sending one again adds nothing.

    The parent's params are the winner's, and params cannot change. So a sweep with other limits or
    another test has a new parent, which adopts the trials and the earlier parent.
    """

    def __init__(
        self, tracker: Tracker, identity: str, search: Search, trial_runner: TrialRunner
    ) -> None:
        config = search.config
        sweep = config.sweep
        self._tracker = tracker
        self._config = config
        self._search = search
        self._trial_runner = trial_runner
        self._key = f"sweep/{identity}"
        self._tag = identity[:4]
        self._held_back: dict[int, Trial] = {}
        """The trials whose results are still to be logged, by number."""
        self._is_page_current = False
        self._view: View | None = None
        unread = {name for name, value in sweep if value in (None, {}, ())}
        searched = dict(flatten(sweep.model_dump(mode="json", exclude=MAY_GROW | unread), "sweep."))
        start_config = trial_config(config, {}, sweep.seeds)
        start = {} if sweep.tasks else params_read(trial_runner.experiment.task(start_config))
        self._shared_params = searched | {
            key: value for key, value in start.items() if key not in (*sweep.space, SEEDS)
        }
        limits = (sweep.trials, sweep.budget, sweep.max_cost)
        # A rule decides whether a winning start is tested, and MLflow cannot drop its metrics.
        test = (sweep.test_seeds, sweep.test_condition, sorted(config.evaluate.baselines))
        self._parent_key = f"{self._key}/{test}/{limits}"
        kind = sweep.sampler or strategy_name(config)
        self._parent_name = config.tracking.run_name or f"{self._tag} sweep {kind}"
        self._series = digest(identity)[:16]
        self._pages = SweepPages(config, self._parent_name, view_id=self._series)
        self._parent = self._open_parent(self._shared_params)

    def _open_parent(self, params: Mapping[str, Any]) -> Recorder:
        tags = {SERIES_TAG: self._series}
        return Recorder(self._tracker, self._parent_key, self._parent_name, params, tags=tags)

    def _params(self, trial: Trial, seeds: Sequence[int]) -> dict[str, Any]:
        """The params of a run that stands for a trial on these seeds.

        A sweep's runs all have the same keys, so MLflow compares only those that differ.
        """
        not_set = dict.fromkeys(self._pages.keys, NOT_SET)
        return self._shared_params | not_set | trial.point | {SEEDS: list(seeds)}

    def ended(self, trial: Trial, seeds: Sequence[int]) -> None:
        """Log a trial's score and curves, as far as it has come, and the sweep's progress.

        Until the command trains something, stored trials come at once and nobody waits for them.
        They are held back, so that a finished sweep opens each run only for its standings.
        """
        self._held_back[trial.number] = trial
        self._is_page_current = False
        if self._trial_runner.has_trained:
            self.catch_up()

    def catch_up(self) -> None:
        """Log the results that were held back, and show them on the sweep's page."""
        if self._is_page_current or not self._tracker.is_enabled:
            return
        for trial in list(self._held_back.values()):
            self._log_trial(trial)
        self._show_progress(self._search.ended_trials(), self._search.leader(), is_ranked=False)

    def standings(self, trials: Sequence[Trial]) -> None:
        """Log each trial's rank at the end of the search, and name and colour its run to match."""
        if not self._tracker.is_enabled:
            return
        ranks = places(trials, self._config.sweep.sign)
        for trial in trials:
            rank = ranks[trial.number]
            self._log_trial(trial, {"rank": rank, TRIALS_BEATEN: len(trials) - rank})
        winner = min(trials, key=lambda trial: ranks[trial.number])
        self._show_progress(trials, winner, is_ranked=True)

    def _show_progress(
        self, trials: Sequence[Trial], leader: Trial | None, is_ranked: bool
    ) -> None:
        parent = self._parent.run
        share_done = self._search.share_done
        parent.describe(self._pages.running(trials, leader, None if is_ranked else share_done))
        parent.latest({"progress": share_done, "trials": len(trials)})
        if leader and leader.value is not None:
            parent.tags({"leader": leader.number})
            parent.metrics(sum(len(trial.seeds) for trial in trials), {"best_so_far": leader.value})
        parent.trained_for(sum(self._trial_runner.seconds(trial.point) for trial in trials))
        if (view := self._pages.view(trials, is_ranked)) != self._view:
            parent.save_view(view)
            self._view = view
        self._is_page_current = True
        self._tracker.flush()

    def _log_trial(self, trial: Trial, standing: Mapping[str, int] = {}) -> None:
        """Open or reopen a trial's run, log its results, and finish it with the trial's state."""
        # A refused trial may be tried again, and a run cannot change its params.
        setting = digest([trial.point, bool(trial.refusal)])
        is_winner = standing.get("rank") == 1
        name = self._name(trial, is_winner)
        recorder = Recorder(
            self._tracker,
            key=f"{self._key}/{trial.number}/{setting}",
            name=name,
            params=self._params(trial, self._config.sweep.seeds),
            tags={
                "trial": trial.number,
                "state": trial.state,
                "note": trial.note,
                "is_winner": is_winner,
            },
            parent=self._parent,
        )
        run = recorder.run
        run.present(name, _colour(trial, is_winner))
        if held_back := self._held_back.pop(trial.number, None):
            for chart, curve in self._curves(held_back).items():
                recorder.log_curve(chart, curve)
        metrics: dict[str, float] = dict(standing)
        if trial.value is not None:
            run.tags({"feasible": trial.is_feasible})
            metrics |= _scores(trial, self._config.sweep)
            metrics |= {"value": trial.value, "seeds": len(trial.seeds), "cost": trial.cost or 1}
        run.latest(metrics)
        if seconds := self._trial_runner.seconds(trial.point):
            run.trained_for(seconds)
        run.finish(STATUS[trial.state])

    def _curves(self, trial: Trial) -> dict[str, Curve]:
        """A trial's curves, by the name of their chart.

        An IQM over seeds would change with each new seed, and MLflow keeps the first value. So the
        chart that comes first has the first seed, which every trial has had.
        """
        curves: dict[str, Curve] = {}
        for seed in trial.seeds:
            for task, result in (seed.tasks or {"": seed}).items():
                curves.setdefault(f"{self._chart_group}/{task or 'evaluation'}", result.curve)
                seed_chart = f"Seeds/{task or self._config.tuned_metric} on seed {seed.seed}"
                curves[seed_chart] = result.curve
        return curves

    @property
    def _chart_group(self) -> str:
        metric = self._config.tuned_metric
        return "Returns" if metric == "return" else metric.capitalize()

    def _name(self, trial: Trial, is_winner: bool) -> str:
        seeds = len(trial.seeds)
        max_seeds = len(self._config.sweep.seeds)
        remarks = {
            "winner": is_winner,
            "start": trial.number == 0,
            "pruned": trial.state == "PRUNED",
            "failed": trial.state == "FAIL",
            f"{seeds}/{max_seeds} seeds": 0 < seeds < max_seeds,
        }
        text = ", ".join(remark for remark, holds in remarks.items() if holds)
        suffix = f" ({text})" if text else ""
        return f"trial {trial.number}{suffix}, sweep {self._tag}"

    def finish(
        self,
        result: SweepResult,
        outcome: Outcome,
        runs: Mapping[str, WinnerRuns],
        charts: SearchCharts,
        files: Sequence[Path],
    ) -> None:
        """Log the test seeds' results, the winner's policies, the verdict and the sweep's files."""
        if not self._tracker.is_enabled:
            return
        records = outcome.records
        # A search that the time limit has ended may yet get another winner.
        is_cut_short = records.ending == "time"
        start, winner = records.tested
        params = self._shared_params if is_cut_short else self._params(winner, _seeds_of(winner))
        recorder = self._open_parent(params)
        parent = recorder.run
        metrics = {"value": records.trials[winner.number].value or 0, "cost": result.cost}
        # The best of many on the tuning seeds was lucky, and must not outrank the project's runs.
        metrics |= _scores(winner if records.has_test else start, outcome.tested.search)
        if records.has_test:
            metrics |= result.score.as_metrics("test_winner")
            metrics |= result.start_score.as_metrics("test_start")
        if not is_cut_short:
            metrics["progress"] = 1
            chart = "normalised" if self._config.sweep.tasks else "evaluation"
            recorder.log_curve(f"{self._chart_group}/{chart}", winner.curve)
        parent.latest(metrics)
        for task, verdicts in result.baselines.items():
            recorder.log_baselines(verdicts, f" on {task}" if task else "")
        if records.has_test and winner.number != start.number:
            self._log_side(start, outcome, "start", START_BLUE)
        self._log_side(winner, outcome, "winner", WINNER_ORANGE, runs)
        pictures = self._pages.pictures(outcome, charts)
        for under_heading in pictures.values():
            for path, content in under_heading.items():
                parent.artifact(content, path)
        parent.describe(self._pages.finished(result, outcome, pictures))
        parent.tags({"winner": result.winner, "verdict": result.verdict.word})
        recorder.log_files(files)

    def _log_side(
        self,
        trial: Trial,
        outcome: Outcome,
        side: str,
        colour: str,
        runs: Mapping[str, WinnerRuns] | None = None,
    ) -> None:
        """Log the starting params' or the winner's final results.

        MLflow draws one line for each of the latest runs, so each side gets a new run.

        Args:
            side: `start` or `winner`.
            runs: The runs whose policies are logged as models, each in a run of its seed.
        """
        seeds = "test" if outcome.tested.has_test else "tuning"
        key = f"{self._parent_key}/{seeds}/{trial.number}/{len(trial.seeds)}"
        name = f"{side} on {seeds} seeds, sweep {self._tag}"
        recorder = Recorder(
            self._tracker,
            key=key,
            name=name,
            params=self._params(trial, _seeds_of(trial)),
            tags={"tests_trial": trial.number},
            parent=self._parent,
            colour=colour,
        )
        recorder.log_curve(f"{self._chart_group}/{seeds.capitalize()} seeds", trial.curve)
        value = outcome.records.trials[trial.number].value
        recorder.run.latest(
            _scores(trial, outcome.tested.search) | ({} if value is None else {"value": value}),
        )
        for task, own in (runs or {}).items():
            of_task = recorder
            if task:
                params = params_read(own.task)
                of_task = Recorder(
                    self._tracker, f"{key}/{task}", f"{task}: {name}", params, parent=recorder
                )
            for record in own.records:
                of_task.observe(Job(own.task, record.seed), record)
            of_task.run.finish()
        recorder.run.finish()


def _scores(trial: Trial, search: SweepConfig) -> dict[str, float]:
    """The IQM of each of a trial's metrics, under the names that `evaluate` gives them."""
    suffix = f" on {search.condition}" if search.condition else ""
    prefix = "normalised_" if search.tasks else ""
    scores = trial.metrics | {f"{prefix}{search.metric}": iqm(trial.scores)}
    return {f"final_{name}{suffix}": value for name, value in scores.items()}


def _seeds_of(trial: Trial) -> list[int]:
    return [result.seed for result in trial.seeds]


def _colour(trial: Trial, is_winner: bool) -> str:
    if is_winner:
        return WINNER_ORANGE
    return START_BLUE if trial.number == 0 else GREY
