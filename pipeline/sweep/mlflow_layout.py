"""How a sweep is laid out in MLflow: a parent run, with a child for each trial."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qsweep.files import digest
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.inputs import MAY_GROW
from qsweep.pipeline.sweep.points import describe, trial_config
from qsweep.pipeline.sweep.strategies import strategy_of
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Curve, Records, SweepResult, Trial, places
from qsweep.pipeline.tracking.labels import params_read
from qsweep.pipeline.tracking.recorder import Recorder
from qsweep.pipeline.tracking.tracker import Status, Tracker

STATUS: dict[str, Status] = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "FAIL": "FAILED"}
WINNER_ORANGE, START_BLUE, GREY = "#ff7f0e", "#1f77b4", "#b0b0b0"
"""As in the report."""
DARK_ORANGE = "#a04a00"
"""The parent's curve is the winner's, on the test seeds."""


class SweepLayout:
    """The names, params and colours of a sweep's runs in MLflow, and what is logged to each.

    A resumed or extended sweep reopens its trials' runs, and sending one again adds nothing.

    MLflow shows a metric's value at its highest step. So what an extension may change is logged
    at the number of seeds that the sweep has trained. The parent's params are the winner's, and
    params cannot change, so a sweep of another length has a new parent, which adopts the trials.
    """

    def __init__(
        self, tracker: Tracker, config: Config, identity: str, trial_runner: TrialRunner
    ) -> None:
        search, kind = config.sweep, config.sweep.sampler or strategy_of(config).name
        self._tracker, self._config, self._sign = tracker, config, search.sign
        self._key, self._step = f"sweep/{identity}/{search.test_seeds}", 0
        self._trial_runner, self._tag, self._seeds = trial_runner, identity[:4], len(search.seeds)
        unread = {name for name, value in search if value in (None, {})}
        self._search_params = dict(
            flatten(search.model_dump(mode="json", exclude=MAY_GROW | unread), "sweep.")
        )
        start_config = trial_config(config, {}, search.seeds)
        start = {} if search.tasks else params_read(trial_runner.experiment.task(start_config))
        self._fixed_params = {key: value for key, value in start.items() if key not in search.space}
        self._parent_key = f"{self._key}/{search.trials}/{search.budget}"
        self._parent_name = config.tracking.run_name or f"{self._tag} sweep {kind}"
        self._parent = Recorder(tracker, self._parent_key, self._parent_name, self._search_params)
        suffix = f" on {search.condition}" if search.condition else ""
        self._score_name = f"final_{'normalised_' * bool(search.tasks)}{search.metric}{suffix}"

    def _params(self, trial: Trial) -> dict[str, Any]:
        """A sweep's runs all have the same keys, so MLflow compares only those that differ."""
        return self._search_params | self._fixed_params | trial.point

    @contextmanager
    def _recording(self, trial: Trial) -> Iterator[Recorder]:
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

    def trial(self, trial: Trial) -> None:
        with self._recording(trial) as recorder:
            for name, curve in self._curves(trial).items():
                recorder.log_curve(name, curve)
        self._tracker.flush()

    def _curves(self, trial: Trial) -> dict[str, Curve]:
        """An IQM over seeds would change with each new seed, and MLflow keeps the first value.

        So the chart that comes first has the first seed, which every trial has had.
        """
        curves: dict[str, Curve] = {}
        for seed in trial.seeds:
            for task, result in (seed.tasks or {"": seed}).items():
                curves.setdefault(f"{self._charts}/{task or 'evaluation'}", result.curve)
                curves[f"Seeds/{task or self._config.tuned_metric} on seed {seed.seed}"] = (
                    result.curve
                )
        return curves

    @property
    def _charts(self) -> str:
        return (
            "Returns"
            if self._config.tuned_metric == "return"
            else self._config.tuned_metric.capitalize()
        )

    def standings(self, trials: Sequence[Trial]) -> None:
        ranks, self._step = places(trials, self._sign), sum(len(trial.seeds) for trial in trials)
        for trial in trials:
            with self._recording(trial) as recorder:
                run = recorder.run
                is_winner = ranks[trial.number] == 1
                run.tags({"is_winner": is_winner})
                colour = WINNER_ORANGE if is_winner else GREY if trial.number else START_BLUE
                run.present(self._name(trial, is_winner), colour)
                run.metrics(self._step, {"rank": ranks[trial.number]})
                if trial.value is not None:
                    run.metrics(
                        self._step,
                        {
                            "value": trial.value,
                            self._score_name: trial.value,
                            "seeds": len(trial.seeds),
                        },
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
        said = ", ".join(remark for remark, holds in remarks.items() if holds)
        return f"trial {trial.number}{f' ({said})' if said else ''}, sweep {self._tag}"

    def finish(self, result: SweepResult, records: Records, files: Sequence[Path]) -> None:
        start, winner = records.tested
        value = records.trials[winner.number].value or 0
        # A search that the time limit has ended may yet get another winner.
        params = self._search_params if records.is_cut_short else self._params(winner)
        recorder = Recorder(self._tracker, self._parent_key, self._parent_name, params)
        parent = recorder.run
        scores = result.score.as_metrics("test_winner") | result.start_score.as_metrics(
            "test_start"
        )
        parent.metrics(self._step, {"value": value, self._score_name: result.score.value} | scores)
        for task, verdicts in result.baselines.items():
            recorder.log_baselines(self._step, verdicts, task and f" on {task}")
        chart = f"{self._charts}/{'normalised' if self._config.sweep.tasks else 'evaluation'}"
        if not records.is_cut_short:
            recorder.log_curve(chart, winner.curve)
        self._log_test(start, records.trials[start.number].value, "start", START_BLUE)
        if winner.number != start.number:
            self._log_test(winner, records.trials[winner.number].value, "winner", WINNER_ORANGE)
        outcome = (
            f"Trial {result.winner} won, with {describe(winner.point)}. On the test seeds it "
            f"scores {result.score}, and the starting params {result.start_score}. Verdict: "
            f"{result.verdict.word}."
        )
        parent.describe([outcome, *result.advice], "report.html")
        parent.present(colour=DARK_ORANGE)
        parent.tags({"winner": result.winner, "verdict": result.verdict.word})
        recorder.log_files(files)

    def _log_test(self, trial: Trial, value: float | None, side: str, colour: str) -> None:
        """MLflow draws one line for each of the latest runs, so each side gets a new run."""
        recorder = Recorder(
            self._tracker,
            key=f"{self._parent_key}/test/{trial.number}",
            name=f"{side} on test seeds, sweep {self._tag}",
            params=self._params(trial),
            tags={"tests_trial": trial.number},
            parent=self._parent,
            colour=colour,
        )
        recorder.log_curve(f"{self._charts}/Test seeds", trial.curve)
        scores = {self._score_name: iqm(trial.scores)}
        if value is not None:
            scores["value"] = value
        recorder.run.metrics(self._step, scores)
        recorder.run.finish()
