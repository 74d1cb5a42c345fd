"""A sweep from its first trial to its report: what is kept, written and said along the way."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from itertools import count
from typing import Any

from qsweep.pipeline.analysis.baselines import baseline_table
from qsweep.pipeline.analysis.statistics import estimate
from qsweep.pipeline.artifacts import Outputs
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import with_condition
from qsweep.pipeline.config.write import label, params_text
from qsweep.pipeline.files import write_bytes, write_csv, write_json, write_text
from qsweep.pipeline.history import remember, trials_in
from qsweep.pipeline.ownership import sweep_files
from qsweep.pipeline.runs.executors import Executor
from qsweep.pipeline.runs.reuse import Reuse
from qsweep.pipeline.runs.runner import Runner
from qsweep.pipeline.runs.store import RunStore
from qsweep.pipeline.sweep.advice import Advice
from qsweep.pipeline.sweep.checks import check_sweep
from qsweep.pipeline.sweep.inputs import identity
from qsweep.pipeline.sweep.points import OWN_TASK, Point, Points, trial_config
from qsweep.pipeline.sweep.recording import SweepRecording
from qsweep.pipeline.sweep.report import SearchCharts, draw_search, write_report
from qsweep.pipeline.sweep.search import Retest, Search, Tested
from qsweep.pipeline.sweep.strategies import strategy_of
from qsweep.pipeline.sweep.study import study_file
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Records, SweepResult, Trial, places, write_records
from qsweep.pipeline.tracking.training import tracker_for

logger = logging.getLogger("qsweep")


def run_sweep(config: Config, outputs: Outputs, executor: Executor, fresh: bool) -> SweepResult:
    runner = Runner(executor, Reuse(RunStore(outputs, "sweep"), fresh))
    trial_runner = TrialRunner(config, runner)
    check_sweep(config, trial_runner)
    key = identity(config)
    first_jobs = trial_runner.jobs(Points(config).start(), config.sweep.seeds[0])
    attempt = runner.reuse.attempt(key, list(first_jobs.values()))
    shows_progress = not outputs.sweep_result.exists()  # A finished sweep's files must stay.
    with tracker_for(config) as tracker:
        recording = SweepRecording(tracker, config, key[:4] + attempt, trial_runner)
        retest, changes = Retest(config, trial_runner), count(1)

        def observe(changed: Trial, trials: list[Trial]) -> None:
            recording.trial(changed)
            is_due = next(changes) % config.sweep.generation_size == 0 or changed.state == "FAIL"
            if shows_progress and is_due:
                scaled = list(map(trial_runner.scales(trials), trials))
                _write_tables(outputs, config, Records(config.to_dict(), scaled, name=key[:4]))

        found = Search(config, trial_runner).run(observe)
        recording.standings(found.trials)
        with ThreadPoolExecutor(1) as spare:
            # While workers train, this process would only wait for them.
            ahead = spare.submit(_of_search, config, found.trials) if executor.workers > 1 else None
            trials, tested = retest.finish(found)
        if trials != found.trials:  # A winner has failed on the test seeds.
            recording.standings(trials)
            ahead = None
        drawn, study = ahead.result() if ahead else _of_search(config, trials)
        winner, sides = tested.winner, [tested.start, tested.winner]
        records = Records(config.to_dict(), trials, sides, found.is_cut_short, key[:4])
        records = _judged(
            replace(records, no_verdict=tested.no_verdict), trial_runner, winner.point
        )
        undoing = winner.conditions.get(OWN_TASK, {})
        result = SweepResult(
            winner.number,
            with_condition(trial_config(config, winner.point), undoing)[0],
            estimate(tested.winner.scores),
            estimate(tested.start.scores),
            tested.verdict,
            [{"value": None, **row} for row in _rows(config, trials)],
            outputs.sweep_report,
            records.against_baselines(config.sweep.sign),
            [
                *Advice(records).sentences(),
                *(
                    f"On {task}: {found[0]}" if task else str(found[0])
                    for task, found in records.findings.items()
                    if found
                ),
            ],
        )
        with outputs.renewing(outputs.sweep_result, sweep_files(outputs)) as staged:
            _write_tables(staged, config, records)
            write_bytes(staged.study, study)
            heading = f"Trial {winner.number} of a sweep."
            write_text(staged.best_params, params_text(result.config, heading))
            write_report(staged.sweep_report, records, drawn)
            write_json(staged.sweep_result, _summary(config, trials, tested, result))
        runner.reuse.finish()
        remember(outputs, trials_in)
        recording.finish(result, records, outputs.sweep_files)
        _announce_result(config.sweep.scored_as, result)
    return result


def _judged(records: Records, trial_runner: TrialRunner, winner: Point) -> Records:
    """With the baselines' scores and, if something is amiss, the winner's diagnosis."""
    baselines, scores = trial_runner.baselines(winner), {}
    for task, config in trial_runner.tasks.items():
        metric = config.tuned_metric
        scores[task] = {
            name: one.scores(metric) for name, one in baselines[task].items() if one.has(metric)
        }
    advice = Advice(records := replace(records, baselines=scores))
    if not (advice.tie or advice.has_learned_nothing):
        return records
    findings = {task: trial_runner.findings(winner, task, baselines[task]) for task in baselines}
    return replace(records, findings=findings)


def _of_search(config: Config, trials: Sequence[Trial]) -> tuple[SearchCharts, bytes]:
    return draw_search(config, trials), study_file(Points(config).space, config.sweep, trials)


def _write_tables(outputs: Outputs, config: Config, records: Records) -> None:
    write_records(outputs.sweep_records, records)
    rows = [{name: label(v) for name, v in row.items()} for row in _rows(config, records.trials)]
    columns = ["number", "state", "value", *Points(config).space, "seeds", "rank", "note"]
    write_csv(outputs.trials, columns, rows)


def _rows(config: Config, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    ranks = places(trials, config.sweep.sign)
    return [
        {"number": trial.number, "state": trial.state}
        | ({} if trial.value is None else {"value": trial.value})
        | {**trial.point, "seeds": len(trial.seeds), "rank": ranks[trial.number]}
        | ({"note": trial.note} if trial.note else {})
        for trial in trials
    ]


def _summary(
    config: Config, trials: Sequence[Trial], tested: Tested, result: SweepResult
) -> dict[str, Any]:
    return {
        "metric": config.sweep.metric,
        "verdict": result.verdict.word,
        "trials": len(trials),
        "strategy": strategy_of(config).name,
        "trainings": sum(len(seed.tasks) or 1 for trial in trials for seed in trial.seeds),
        "winner": result.winner,
        "winner_on_tuning_seeds": next(t.value for t in trials if t.number == result.winner),
        "winner_on_test_seeds": asdict(result.score) | {"scores": tested.winner.scores},
        "start_on_test_seeds": asdict(result.start_score) | {"scores": tested.start.scores},
        "difference": asdict(result.verdict.difference),
        "baselines": {
            f"{name} on {task}" if task else name: found.to_dict()
            for task, verdicts in result.baselines.items()
            for name, found in verdicts.items()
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
    difference = f" The difference is {result.verdict.difference}." * bool(result.winner)
    logger.info("Verdict: %s.%s %s", result.verdict.word, difference, result.verdict.reason)
    for task, verdicts in result.baselines.items():
        logger.info(
            "%s%s", task and f"On {task}:\n", baseline_table(verdicts, f"Trial {result.winner}")
        )
    for sentence in result.advice:
        logger.info("%s", sentence)
    advice = " `qsweep promote` writes the winner into params.yaml." if result.winner else ""
    logger.info("See %s.%s", result.report, advice)
