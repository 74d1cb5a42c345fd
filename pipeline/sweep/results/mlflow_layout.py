"""How a sweep is laid out in MLflow: a parent run, with a child for each trial."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qsweep.files import digest
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import SweepConfig
from qsweep.pipeline.sweep.inputs import MAY_GROW
from qsweep.pipeline.sweep.points import describe, trial_config
from qsweep.pipeline.sweep.results.winner_folder import WinnerRuns
from qsweep.pipeline.sweep.retest import Tested
from qsweep.pipeline.sweep.search import Observer
from qsweep.pipeline.sweep.strategy import strategy_name
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Curve, Records, SweepResult, Trial, places
from qsweep.pipeline.tracking.labels import params_read
from qsweep.pipeline.tracking.recorder import Recorder
from qsweep.pipeline.tracking.tracker import Status, Tracker
from qsweep.pipeline.training.job import Job

STATUS: dict[str, Status] = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "FAIL": "FAILED"}
# The winner and the starting params have the same colours as in the report.
WINNER_ORANGE = "#ff7f0e"
START_BLUE = "#1f77b4"
GREY = "#b0b0b0"
DARK_ORANGE = "#a04a00"
"""The colour of the parent run, whose curve is the winner's on the test seeds."""


class SweepLayout(Observer):
    """The names, params and colours of a sweep's runs in MLflow, and what is logged to each.

    A resumed or extended sweep reopens its trials' runs, and sending one again adds nothing.

    MLflow shows a metric's value at its highest step. So what an extension may change is logged
    at the number of seeds that the sweep has trained. The parent's params are the winner's, and
    params cannot change, so a sweep of another length has a new parent, which adopts the trials.
    """

    def __init__(
        self, tracker: Tracker, config: Config, identity: str, trial_runner: TrialRunner
    ) -> None:
        search = config.sweep
        kind = search.sampler or strategy_name(config)
        self._tracker = tracker
        self._config = config
        self._trial_runner = trial_runner
        self._sign = search.sign
        self._seeds = len(search.seeds)
        self._key = f"sweep/{identity}/{search.test_seeds}/{search.test_condition}"
        self._tag = identity[:4]
        self._step = 0
        """The step that scores and ranks are logged at, which is the number of seeds trained."""
        self._held_back: dict[int, Trial] = {}
        """The trials whose curves are still to be logged, by number."""
        unread = {name for name, value in search if value in (None, {}, ())}
        self._search_params = dict(
            flatten(search.model_dump(mode="json", exclude=MAY_GROW | unread), "sweep.")
        )
        start_config = trial_config(config, {}, search.seeds)
        start = {} if search.tasks else params_read(trial_runner.experiment.task(start_config))
        self._fixed_params = {key: value for key, value in start.items() if key not in search.space}
        self._parent_key = f"{self._key}/{search.trials}/{search.budget}/{search.max_cost}"
        self._parent_name = config.tracking.run_name or f"{self._tag} sweep {kind}"
        self._parent = Recorder(tracker, self._parent_key, self._parent_name, self._search_params)

    def _params(self, trial: Trial) -> dict[str, Any]:
        """The params of a trial's run.

        A sweep's runs all have the same keys, so MLflow compares only those that differ.
        """
        return self._search_params | self._fixed_params | trial.point

    @contextmanager
    def _recording(self, trial: Trial) -> Iterator[Recorder]:
        """Open or reopen a trial's run, and finish it with the trial's state."""
        # A refused trial may be tried again, and a run cannot change its params.
        setting = digest([trial.point, bool(trial.refusal)])
        recorder = Recorder(
            self._tracker,
            key=f"{self._key}/{trial.number}/{setting}",
            name=f"trial {trial.number}, sweep {self._tag}",
            params=self._params(trial),
            tags={"trial": trial.number, "state": trial.state, "note": trial.note},
            parent=self._parent,
        )
        yield recorder
        if seconds := self._trial_runner.seconds(trial.point):
            recorder.run.trained_for(seconds)
        recorder.run.finish(STATUS[trial.state])

    def ended(self, trial: Trial, seeds: Sequence[int]) -> None:
        """Log a trial's learning curves, as far as it has come.

        Until the command trains something, stored trials come at once and nobody waits for them.
        They are held back, so that a finished sweep opens each run only for its standings.
        """
        self._held_back[trial.number] = trial
        if not self._trial_runner.has_trained:
            return
        for held in list(self._held_back.values()):
            with self._recording(held) as recorder:
                self._log_held_back(held.number, recorder)
        self._tracker.flush()

    def _log_held_back(self, number: int, recorder: Recorder) -> None:
        if trial := self._held_back.pop(number, None):
            for name, curve in self._curves(trial).items():
                recorder.log_curve(name, curve)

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

    def standings(self, trials: Sequence[Trial]) -> None:
        """Log each trial's rank and value, and name and colour its run to match."""
        ranks = places(trials, self._sign)
        self._step = sum(len(trial.seeds) for trial in trials)
        for trial in trials:
            with self._recording(trial) as recorder:
                self._log_held_back(trial.number, recorder)
                run = recorder.run
                is_winner = ranks[trial.number] == 1
                run.tags({"is_winner": is_winner})
                run.present(self._name(trial, is_winner), _colour(trial, is_winner))
                run.metrics(self._step, {"rank": ranks[trial.number]})
                if trial.value is not None:
                    run.tags({"feasible": trial.is_feasible})
                    metrics = {"seeds": len(trial.seeds), "cost": trial.cost or 1}
                    run.metrics(
                        self._step,
                        _scores(trial, self._config.sweep) | metrics | {"value": trial.value},
                    )
        self._tracker.flush()

    def _name(self, trial: Trial, is_winner: bool) -> str:
        seeds = len(trial.seeds)
        remarks = {
            "winner": is_winner,
            "start": trial.number == 0,
            "pruned": trial.state == "PRUNED",
            "failed": trial.state == "FAIL",
            f"{seeds}/{self._seeds} seeds": 0 < seeds < self._seeds,
        }
        text = ", ".join(remark for remark, holds in remarks.items() if holds)
        suffix = f" ({text})" if text else ""
        return f"trial {trial.number}{suffix}, sweep {self._tag}"

    def finish(
        self,
        result: SweepResult,
        records: Records,
        runs: Mapping[str, WinnerRuns],
        files: Sequence[Path],
    ) -> None:
        """Log the test seeds' results, the winner's policies, the verdict and the sweep's files."""
        is_cut_short = records.ending == "time"
        start, winner = records.tested
        value = records.trials[winner.number].value or 0
        # A search that the time limit has ended may yet get another winner.
        params = self._search_params if is_cut_short else self._params(winner)
        recorder = Recorder(self._tracker, self._parent_key, self._parent_name, params)
        parent = recorder.run
        scores = {"value": value} | _scores(winner, Tested.of(records).search)
        if records.has_test:
            # A later call may add test seeds, and MLflow keeps the first value at a step.
            self._step += len(winner.seeds)
            scores |= result.score.as_metrics("test_winner")
            scores |= result.start_score.as_metrics("test_start")
        parent.metrics(self._step, scores | {"cost": result.cost})
        for task, verdicts in result.baselines.items():
            recorder.log_baselines(self._step, verdicts, f" on {task}" if task else "")
        chart = f"{self._chart_group}/{'normalised' if self._config.sweep.tasks else 'evaluation'}"
        if not is_cut_short:
            recorder.log_curve(chart, winner.curve)
        if records.has_test and winner.number != start.number:
            self._log_side(start, records, "start", START_BLUE)
        self._log_side(winner, records, "winner", WINNER_ORANGE, runs)
        seeds = "test" if records.has_test else "tuning"
        outcome = (
            f"Trial {result.winner} won, with {describe(winner.point)}. On the {seeds} seeds it "
            f"scores {result.score}, and the starting params {result.start_score}. Verdict: "
            f"{result.verdict.word}."
        )
        parent.describe([outcome, *result.advice], "report.html")
        parent.present(colour=DARK_ORANGE)
        parent.tags({"winner": result.winner, "verdict": result.verdict.word})
        recorder.log_files(files)

    def _log_side(
        self,
        trial: Trial,
        records: Records,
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
        seeds = "test" if records.has_test else "tuning"
        key = f"{self._parent_key}/{seeds}/{trial.number}/{len(trial.seeds)}"
        name = f"{side} on {seeds} seeds, sweep {self._tag}"
        recorder = Recorder(
            self._tracker,
            key=key,
            name=name,
            params=self._params(trial),
            tags={"tests_trial": trial.number},
            parent=self._parent,
            colour=colour,
        )
        recorder.log_curve(f"{self._chart_group}/{seeds.capitalize()} seeds", trial.curve)
        value = records.trials[trial.number].value
        recorder.run.metrics(
            self._step,
            _scores(trial, Tested.of(records).search) | ({} if value is None else {"value": value}),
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


def _colour(trial: Trial, is_winner: bool) -> str:
    if is_winner:
        return WINNER_ORANGE
    return START_BLUE if trial.number == 0 else GREY
