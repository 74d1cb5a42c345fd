"""A sweep from its first trial to its report: what is kept, written and said along the way."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count

from qsweep.files import digest, write_bytes, write_json, write_text
from qsweep.pipeline.analysis.statistics import estimate
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import with_condition
from qsweep.pipeline.config.write import params_text
from qsweep.pipeline.outputs.paths import Folder, Outputs
from qsweep.pipeline.runs.choose_executor import Execution, Workload
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.stages.train import name_stale_exports, policy_digests_in
from qsweep.pipeline.sweep.checks import check_params, check_sweep
from qsweep.pipeline.sweep.default_space import with_fitted_space, with_guessed_keys
from qsweep.pipeline.sweep.earlier import earlier_sweeps, keep_before_replacing, keep_finished
from qsweep.pipeline.sweep.inputs import files_of_any_trial, identity
from qsweep.pipeline.sweep.points import (
    OWN_TASK,
    Points,
    as_tested,
    task_configs,
    trial_config,
    variants,
)
from qsweep.pipeline.sweep.race.standings import cheapest_as_good
from qsweep.pipeline.sweep.results.advice import Advice
from qsweep.pipeline.sweep.results.announce import announce
from qsweep.pipeline.sweep.results.kept import study_and_charts
from qsweep.pipeline.sweep.results.live_study import LiveStudy
from qsweep.pipeline.sweep.results.mlflow_layout import SweepLayout
from qsweep.pipeline.sweep.results.outcome import Outcome
from qsweep.pipeline.sweep.results.progress_lines import ProgressLines
from qsweep.pipeline.sweep.results.report import SearchCharts, write_report
from qsweep.pipeline.sweep.results.tables import rows_of, summary, write_tables
from qsweep.pipeline.sweep.results.winner_folder import WinnerRuns, runs_of, write_winner
from qsweep.pipeline.sweep.retest import Retest, Tested
from qsweep.pipeline.sweep.search import Observer, Search, SearchResult, strategy_for
from qsweep.pipeline.sweep.time_limit import TimeLimit
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Records, SweepResult, Trial
from qsweep.pipeline.tracking.tracker import Tracker
from qsweep.pipeline.user_code.session import Session

logger = logging.getLogger("qsweep")


def sweep(
    config: Config,
    out: Folder = "outputs",
    *,
    workers: int | None = None,
    executor: str = "local",
    fresh: bool = False,
) -> SweepResult:
    """Search `sweep.space`, then judge the winner against `config` on `sweep.test_seeds`.

    Writes `out/sweep`. Called again, also with a higher limit such as `sweep.max_cost`, it trains
    only what is missing.

    Args:
        workers: Processes to train in; by default the cores. It never changes a result.
        executor: `local`, or `ray` for a local Ray instance or the cluster at `RAY_ADDRESS`.
        fresh: Use no run that an earlier command stored.

    Raises:
        UserError: The space, the seeds or the metric cannot be used.
        QsweepError: No trial finished, or workers kept dying.
    """
    time_limit = TimeLimit(config.sweep.max_minutes)
    execution = Execution(workers, executor, fresh)
    outputs = Outputs(out)
    with_guesses = with_guessed_keys(config)
    check_params(with_guesses)
    outputs.refuse_to_overwrite(outputs.sweep, [*outputs.sweep_files, outputs.winner_params])
    with Session.open() as session:
        experiment = Experiment("sweep", config, outputs, session, execution)
        with experiment.open():
            # The workers load torch while this process checks the space.
            experiment.start_workers(_workload(with_guesses, session))
            fitted = with_fitted_space(config, experiment)
            with closing(_Sweep(fitted, experiment, time_limit)) as call:
                searched = call.search.run(*call.observers)
                return call.finish(searched)


def _workload(config: Config, session: Session) -> Workload:
    search = config.sweep
    runs_at_once = max(search.generation_size * len(search.seeds), 2 * len(search.test_seeds))
    return Workload(
        threads=config.train.threads,
        max_workers=runs_at_once * len(task_configs(config)),
        has_user_code=any(
            session.code(variant).is_any for variant in variants(config, search.seeds)
        ),
        input_files=partial(files_of_any_trial, config, search.seeds + search.test_seeds, session),
    )


class _Sweep:
    """One call of `sweep`, with all that its search and its test need.

    Args:
        config: The params with the space that is really searched.
    """

    def __init__(self, config: Config, experiment: Experiment, time_limit: TimeLimit) -> None:
        self._config = config
        self._experiment = experiment
        self._outputs = experiment.outputs
        self._tuner = TrialRunner(config, experiment, time_limit)
        self._tester = self._tuner
        if (tested_config := as_tested(config)) != config:
            self._tester = TrialRunner(tested_config, experiment, time_limit)
        check_sweep(config, self._tuner)
        self._id = identity(config, experiment.session)
        name = self._id[:4]
        keep_before_replacing(self._outputs, config, name)
        earlier = earlier_sweeps(self._outputs, config, name)
        self._records = Records(params=config.to_dict(), trials=[], name=name, earlier=earlier)
        self._live_study = LiveStudy(self._outputs.live_study, config)
        self._tuner.on_progress = self._show_progress
        tracker, key = self._track()
        self.search = Search(config, self._tuner, strategy_for(config, self._tuner, earlier))
        self._layout = SweepLayout(tracker, name + key, self.search, self._tuner)
        self._retest = Retest(config, self._tester, self.search)
        self.observers = (
            ProgressLines(self.search, self._tuner, self._retest.seconds),
            self._layout,
            _UnfinishedTables(self._outputs, self.search, self._records),
            self._live_study,
            self._retest,
        )

    def finish(self, searched: SearchResult) -> SweepResult:
        """Test the winner, and write and announce the result."""
        self._layout.standings(searched.trials)
        if self._tuner.has_trained:
            self._live_study.write()
        final, tested = self._retest.finish(searched)
        if final.trials != searched.trials:  # A winner has failed on the test seeds.
            self._layout.standings(final.trials)
        scorer = self._tester if tested.has_test else self._tuner
        outcome = Outcome(self._finished_records(final, tested, scorer))
        result = self._result(outcome)
        runs = runs_of(tested.winner, scorer)
        charts = self._write(outcome, result, runs)
        self._live_study.remove()
        keep_finished(self._outputs, self._records.name)
        self._layout.finish(result, outcome, runs, charts, self._outputs.sweep_files)
        announce(outcome, result, self._outputs)
        return result

    def close(self) -> None:
        self._live_study.close()

    def _show_progress(self) -> None:
        self._live_study.write()
        self._layout.catch_up()

    def _track(self) -> tuple[Tracker, str]:
        config = self._config
        first_jobs = self._tuner.jobs(Points(config).start(), config.sweep.seeds[0])
        with_evidence = digest([self._id, repr(self._records.earlier)])
        return self._experiment.track(with_evidence, list(first_jobs.values()))

    def _finished_records(
        self, searched: SearchResult, tested: Tested, scorer: TrialRunner
    ) -> Records:
        """The records, with the baselines and, if something is amiss, the winner's diagnosis."""
        point = tested.winner.point
        seeds = [seed.seed for seed in tested.winner.seeds]
        baselines = scorer.baselines(point, seeds)
        metric = self._config.tuned_metric
        records = replace(
            self._records,
            trials=searched.trials,
            tested=[tested.start, tested.winner],
            has_test=tested.has_test,
            no_verdict=tested.no_verdict,
            ending=searched.ending,
            cheapest=self._cheapest(searched).number,
            baselines={
                task: {name: each.scores(metric) for name, each in own.items() if each.has(metric)}
                for task, own in baselines.items()
            },
            baseline_metrics={
                task: {name: each.by_seed for name, each in own.items()}
                for task, own in baselines.items()
            },
        )
        if not Advice(Outcome(records)).needs_diagnosis:
            return records
        findings = {task: scorer.findings(point, task, seeds) for task in baselines}
        return replace(records, findings=findings)

    def _cheapest(self, searched: SearchResult) -> Trial:
        winner = searched.winner
        if all((trial.cost or 1) >= (winner.cost or 1) for trial in searched.trials):
            return winner
        sign = self._config.sweep.sign
        return cheapest_as_good(searched.trials, winner, self._tuner.floor, sign)

    def _params_of(self, trial: Trial) -> Config:
        """The user's params with a trial's values."""
        undoing = trial.conditions.get(OWN_TASK, {})
        params, _ = with_condition(trial_config(self._config, trial.point), undoing)
        return with_values(params, {"sweep": self._experiment.config.to_dict()["sweep"]})

    def _result(self, outcome: Outcome) -> SweepResult:
        records = outcome.records
        tested = outcome.tested
        winner = tested.winner
        advice = Advice(outcome)
        sentences = advice.sentences()
        for task, findings in advice.findings.items():
            sentences.append(f"On {task}: {findings[0]}" if task else str(findings[0]))
        return SweepResult(
            winner=winner.number,
            config=self._params_of(winner),
            score=estimate(winner.scores),
            start_score=estimate(tested.start.scores),
            verdict=tested.verdict,
            decision=outcome.decision,
            trials=[{"value": None, **row} for row in rows_of(self._config, records.trials)],
            report=self._outputs.sweep_report,
            baselines=outcome.baselines,
            advice=sentences,
            has_test=records.has_test,
            cost=winner.cost or 1,
            constraints={str(each.constraint): each.word for each in tested.judgements(winner)},
        )

    def _write(
        self, outcome: Outcome, result: SweepResult, runs: Mapping[str, WinnerRuns]
    ) -> SearchCharts:
        """Write the sweep's folder, and return the charts of its search."""
        config = self._config
        records = outcome.records
        cheapest = outcome.cheapest
        heading = f"Trial {result.winner} of a sweep."
        winner_folder = Outputs(self._outputs.winner)
        old_policies = policy_digests_in(winner_folder)
        with self._experiment.writing() as staged:
            study, charts = study_and_charts(self._outputs, config, self._id, records.trials)
            write_bytes(staged.study, study)
            write_report(staged.sweep_report, outcome, charts)
            write_tables(staged, config, records)
            write_text(staged.best_params, params_text(result.config, heading))
            cheapest_heading = f"Trial {cheapest.number}, a sweep's cheapest that is as good."
            write_text(
                staged.cheapest_params, params_text(self._params_of(cheapest), cheapest_heading)
            )
            write_winner(staged.winner, runs, heading)
            write_json(staged.sweep_result, summary(outcome, result))
        name_stale_exports(winner_folder, old_policies, policy_digests_in(winner_folder))
        return charts


class _UnfinishedTables(Observer):
    """Writes the trials so far from time to time, unless a finished sweep's files must stay."""

    def __init__(self, outputs: Outputs, search: Search, records: Records) -> None:
        self._outputs = outputs
        self._search = search
        self._records = records
        self._results = count(1)

    def ended(self, trial: Trial, seeds: Sequence[int]) -> None:
        config = self._search.config
        is_due = next(self._results) % config.sweep.generation_size == 0 or trial.state == "FAIL"
        if is_due and not self._outputs.sweep_result.exists():
            records = replace(self._records, trials=self._search.ended_trials())
            write_tables(self._outputs, config, records)
