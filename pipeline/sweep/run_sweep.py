"""A sweep from its first trial to its report: what is kept, written and said along the way."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from typing import Any

from qsweep.files import write_bytes, write_csv, write_json, write_text
from qsweep.pipeline.analysis.baselines import baseline_table
from qsweep.pipeline.analysis.statistics import estimate
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import with_condition
from qsweep.pipeline.config.write import label, params_text
from qsweep.pipeline.outputs.paths import Folder, Outputs
from qsweep.pipeline.runs.choose_executor import Execution, Workload
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.advice import Advice
from qsweep.pipeline.sweep.checks import check_params, check_sweep
from qsweep.pipeline.sweep.inputs import files_of_any_trial, identity
from qsweep.pipeline.sweep.kept import study_and_charts
from qsweep.pipeline.sweep.mlflow_layout import SweepLayout
from qsweep.pipeline.sweep.points import (
    OWN_TASK,
    Point,
    Points,
    task_configs,
    trial_config,
    variants,
)
from qsweep.pipeline.sweep.report import write_report
from qsweep.pipeline.sweep.search import Retest, Search, Tested
from qsweep.pipeline.sweep.strategies import strategy_of
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Records, SweepResult, Trial, places, write_records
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

    Writes `out/sweep`. Called again, also with more `sweep.trials` or `sweep.budget`, it trains
    only what is missing.

    Args:
        workers: Processes to train in; by default the cores. It never changes a result.
        executor: `local`, or `ray` for a local Ray instance or the cluster at `RAY_ADDRESS`.
        fresh: Use no run that an earlier command stored.

    Raises:
        UserError: The space, the seeds or the metric cannot be used.
        QsweepError: No trial finished, or workers kept dying.
    """
    execution = Execution(workers, executor, fresh)
    outputs = Outputs(out)
    check_params(config)
    outputs.refuse_to_overwrite(outputs.sweep, outputs.sweep_files)
    with Session.open() as session:
        experiment = Experiment("sweep", config, outputs, session, execution)
        with experiment.open():
            # The workers load torch while this process checks the space.
            experiment.start_workers(_workload(config, session))
            trial_runner = TrialRunner(config, experiment)
            check_sweep(config, trial_runner)
            sweep_id = identity(config, session)
            name = sweep_id[:4]
            first_jobs = trial_runner.jobs(Points(config).start(), config.sweep.seeds[0])
            tracker, key = experiment.track(sweep_id, list(first_jobs.values()))
            layout = SweepLayout(tracker, config, name + key, trial_runner)

            retest = Retest(config, trial_runner)
            observer = _TrialObserver(experiment, trial_runner, layout, name)
            searched = Search(config, trial_runner).run(observer)
            layout.standings(searched.trials)
            trials, tested = retest.finish(searched)
            if trials != searched.trials:  # A winner has failed on the test seeds.
                layout.standings(trials)

            records = Records(
                params=config.to_dict(),
                trials=trials,
                tested=[tested.start, tested.winner],
                is_cut_short=searched.is_cut_short,
                name=name,
                no_verdict=tested.no_verdict,
            )
            records = _with_baselines_and_findings(records, trial_runner, tested.winner.point)
            result = _result(config, outputs, records, tested)
            with experiment.writing() as staged:
                study, charts = study_and_charts(outputs, config, sweep_id, trials)
                write_bytes(staged.study, study)
                write_report(staged.sweep_report, records, charts)
                _write_result(staged, config, records, tested, result)
            layout.finish(result, records, outputs.sweep_files)
            _announce_result(config.sweep.scored_as, result)
    return result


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


class _TrialObserver:
    """An observer of the search, which shows its trials in MLflow and in the sweep's tables."""

    def __init__(
        self, experiment: Experiment, trial_runner: TrialRunner, layout: SweepLayout, name: str
    ) -> None:
        self._config = experiment.config
        self._outputs = experiment.outputs
        self._trial_runner = trial_runner
        self._layout = layout
        self._name = name
        self._changes = count(1)

    def __call__(self, changed: Trial, trials: list[Trial]) -> None:
        config = self._config
        outputs = self._outputs
        self._layout.trial(changed)
        is_due = next(self._changes) % config.sweep.generation_size == 0 or changed.state == "FAIL"
        # A finished sweep's files must stay until this one is complete.
        if is_due and not outputs.sweep_result.exists():
            scaled = list(map(self._trial_runner.scales(trials), trials))
            _write_tables(
                outputs, config, Records(params=config.to_dict(), trials=scaled, name=self._name)
            )


def _result(config: Config, outputs: Outputs, records: Records, tested: Tested) -> SweepResult:
    winner = tested.winner
    undoing = winner.conditions.get(OWN_TASK, {})
    winning_config, _ = with_condition(trial_config(config, winner.point), undoing)
    advice = list(Advice(records).sentences())
    for task, findings in records.findings.items():
        if findings:
            advice.append(f"On {task}: {findings[0]}" if task else str(findings[0]))
    return SweepResult(
        winner=winner.number,
        config=winning_config,
        score=estimate(winner.scores),
        start_score=estimate(tested.start.scores),
        verdict=tested.verdict,
        trials=[{"value": None, **row} for row in _rows(config, records.trials)],
        report=outputs.sweep_report,
        baselines=records.against_baselines(config.sweep.sign),
        advice=advice,
    )


def _write_result(
    outputs: Outputs, config: Config, records: Records, tested: Tested, result: SweepResult
) -> None:
    """Write a finished sweep's tables, the winner's params and result.json."""
    trials = records.trials
    _write_tables(outputs, config, records)
    heading = f"Trial {result.winner} of a sweep."
    write_text(outputs.best_params, params_text(result.config, heading))
    write_json(outputs.sweep_result, _summary(config, trials, tested, result))


def _with_baselines_and_findings(
    records: Records, trial_runner: TrialRunner, winner: Point
) -> Records:
    """The records with the baselines' scores and, if something is amiss, the winner's diagnosis."""
    baselines = trial_runner.baselines(winner)
    scores = {}
    for task, config in trial_runner.tasks.items():
        metric = config.tuned_metric
        scores[task] = {
            name: baseline.scores(metric)
            for name, baseline in baselines[task].items()
            if baseline.has(metric)
        }
    records = replace(records, baselines=scores)
    advice = Advice(records)
    if not (advice.tie or advice.has_learned_nothing):
        return records
    findings = {task: trial_runner.findings(winner, task, baselines[task]) for task in baselines}
    return replace(records, findings=findings)


def _write_tables(outputs: Outputs, config: Config, records: Records) -> None:
    """Write records.json and trials.csv."""
    write_records(outputs.sweep_records, records)
    rows = [
        {name: label(value) for name, value in row.items()} for row in _rows(config, records.trials)
    ]
    columns = ["number", "state", "value", *Points(config).space, "seeds", "rank", "note"]
    write_csv(outputs.trials, columns, rows)


def _rows(config: Config, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """A row for each trial, as both trials.csv and `SweepResult.trials` have it.

    A row leaves out what its trial lacks, so `_write_tables` lists the columns.
    """
    ranks = places(trials, config.sweep.sign)
    rows = []
    for trial in trials:
        row: dict[str, Any] = {"number": trial.number, "state": trial.state}
        if trial.value is not None:
            row["value"] = trial.value
        row |= trial.point
        row["seeds"] = len(trial.seeds)
        row["rank"] = ranks[trial.number]
        if trial.note:
            row["note"] = trial.note
        rows.append(row)
    return rows


def _summary(
    config: Config, trials: Sequence[Trial], tested: Tested, result: SweepResult
) -> dict[str, Any]:
    winner = next(trial for trial in trials if trial.number == result.winner)
    return {
        "metric": config.sweep.metric,
        "verdict": result.verdict.word,
        "trials": len(trials),
        "strategy": strategy_of(config).name,
        "trainings": sum(len(seed.tasks) or 1 for trial in trials for seed in trial.seeds),
        "winner": result.winner,
        "winner_on_tuning_seeds": winner.value,
        "winner_on_test_seeds": asdict(result.score) | {"scores": tested.winner.scores},
        "start_on_test_seeds": asdict(result.start_score) | {"scores": tested.start.scores},
        "difference": asdict(result.verdict.difference),
        "baselines": {
            f"{name} on {task}" if task else name: against.to_dict()
            for task, verdicts in result.baselines.items()
            for name, against in verdicts.items()
        },
    }


def _announce_result(metric: str, result: SweepResult) -> None:
    logger.info(
        "IQM %s on the test seeds [95%% interval]: trial %d %s, the starting params %s.",
        metric,
        result.winner,
        result.score,
        result.start_score,
    )
    difference = f" The difference is {result.verdict.difference}." if result.winner else ""
    logger.info("Verdict: %s.%s %s", result.verdict.word, difference, result.verdict.reason)
    for task, verdicts in result.baselines.items():
        heading = f"On {task}:\n" if task else ""
        logger.info("%s%s", heading, baseline_table(verdicts, f"Trial {result.winner}"))
    for sentence in result.advice:
        logger.info("%s", sentence)
    advice = " `qsweep promote` writes the winner into params.yaml." if result.winner else ""
    logger.info("See %s.%s", result.report, advice)
