"""A sweep from its first trial to its report: what is kept, written and said along the way."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.analysis.statistics import estimate, format_score
from qsweep.pipeline.artifacts import Outputs
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import params_text
from qsweep.pipeline.files import remove_partial_files, write_csv, write_json, write_text
from qsweep.pipeline.runs.executors import Executor
from qsweep.pipeline.runs.runner import Runner, check_before_training
from qsweep.pipeline.runs.store import RunStore
from qsweep.pipeline.sweep.inputs import identity
from qsweep.pipeline.sweep.points import Points, describe, label, trial_config
from qsweep.pipeline.sweep.recording import SweepRecording
from qsweep.pipeline.sweep.report import write_report
from qsweep.pipeline.sweep.result import SweepResult
from qsweep.pipeline.sweep.search import Retest, check_space, generations, retest
from qsweep.pipeline.sweep.study import write_study
from qsweep.pipeline.sweep.trainings import train_trials
from qsweep.pipeline.sweep.trials import Records, Trial, ranked, read_record, write_record
from qsweep.pipeline.tracking.training import tracker_for
from qsweep.pipeline.training.cautions import warn_about_environment
from qsweep.pipeline.training.evaluation import random_score
from qsweep.pipeline.training.task import make_task

logger = logging.getLogger("qsweep")


def _check_start(config: Config) -> None:
    search = config.sweep
    for seeds in (search.seeds, search.test_seeds):
        check_before_training(make_task(trial_config(config, {}, seeds)))
    figures = random_score(make_task(with_values(config, {"env.baseline_episodes": 1})))
    if search.metric not in figures:
        raise UserError(
            f"sweep.metric: {config.env.id} has no figure {search.metric!r}. "
            f"It has: {', '.join(figures)}."
        )
    for key in Points(config).idle_keys():
        logger.warning("%s has no effect with these params, so it is not searched.", key)
    check_space(config)
    warn_about_environment(make_task(config))


def run_sweep(config: Config, outputs: Outputs, executor: Executor) -> SweepResult:
    _check_start(config)
    search, space, key = config.sweep, Points(config).space, identity(config)
    store = outputs.known_sweeps / key
    if store.parent.exists() and not store.exists():
        logger.info("The params or code differ from earlier sweeps', so this one starts afresh.")
    remove_partial_files(store)
    stored = store / "trials.json"
    known: list[Trial] = read_record(stored, list[Trial]) if stored.exists() else []
    if known:
        logger.info("%d trials are known from an earlier run of this sweep.", len(known))
    shows_progress = not outputs.sweep_result.exists()  # A finished sweep's files must stay.
    runner = Runner(executor, RunStore(outputs, "sweep"))
    train = partial(train_trials, runner)
    trials: list[Trial] = []
    with tracker_for(config) as tracker:
        recording = SweepRecording(tracker, config, key)
        for generation in generations(config, known, train):
            trials += generation
            if trials != known[: len(trials)]:
                write_record(stored, trials)
                runner.store.remove_checkpoints_except(())
                for trial in generation:
                    _announce(trial)
            if shows_progress:
                _write_tables(outputs, config, trials)
            recording.trials(generation)
        winner = _winner(trials, search.sign)
        best = trial_config(config, winner.point)
        logger.info(
            "Trial %d won. Testing it and the starting params on %d fresh seeds.",
            winner.number,
            len(search.test_seeds),
        )
        tested = retest(config, trials[0], winner, train)
        result = SweepResult(
            winner.number,
            best,
            estimate(tested.winner.scores),
            estimate(tested.start.scores),
            tested.verdict,
            [{"value": None, **_row(trial)} for trial in trials],
            outputs.sweep_report,
        )
        with outputs.renewing(outputs.sweep_result) as staged:
            _write_tables(staged, config, trials)
            write_study(staged.study, space, search, trials)
            write_text(staged.best_params, params_text(best, f"Trial {winner.number} of a sweep."))
            write_report(config, trials, tested, replace(result, report=staged.sweep_report))
            write_json(staged.sweep_result, _summary(config, trials, tested, result))
        recording.finish(result, outputs.sweep_files)
        _announce_result(search.metric, result)
    return result


def _winner(trials: Sequence[Trial], sign: int) -> Trial:
    winner = ranked(trials, sign)[0]
    if trials[1:] and all(trial.refusal for trial in trials[1:]):
        raise UserError(f"Every proposed trial was refused. Trial 1: {trials[1].refusal}")
    if winner.value is None:
        raise QsweepError(
            f"All {len(trials)} trials diverged or were refused, so there is no winner. "
            "Try a lower range for agent.learning_rate."
        )
    return winner


def _write_tables(outputs: Outputs, config: Config, trials: list[Trial]) -> None:
    write_record(outputs.sweep_records, Records(config.to_dict(), trials))
    rows = [{name: label(value) for name, value in _row(trial).items()} for trial in trials]
    write_csv(outputs.trials, ["number", "state", "value", *Points(config).space], rows)


def _row(trial: Trial) -> dict[str, Any]:
    value = {} if trial.value is None else {"value": trial.value}
    return {"number": trial.number, "state": trial.state, **value, **trial.point}


def _summary(
    config: Config, trials: Sequence[Trial], tested: Retest, result: SweepResult
) -> dict[str, Any]:
    return {
        "metric": config.sweep.metric,
        "verdict": result.verdict.word,
        "trials": len(trials),
        "winner": result.winner,
        "winner_on_tuning_seeds": trials[result.winner].value,
        "winner_on_test_seeds": asdict(result.score) | {"scores": tested.winner.scores},
        "start_on_test_seeds": asdict(result.start_score) | {"scores": tested.start.scores},
        "difference": asdict(result.verdict.difference),
    }


def _announce(trial: Trial) -> None:
    outcome = trial.state.lower() if trial.value is None else format_score(trial.value)
    note = f" ({trial.note})" if trial.note else ""
    say = logger.warning if trial.refusal else logger.info
    say("Trial %d: %s%s with %s", trial.number, outcome, note, describe(trial.point))


def _announce_result(metric: str, result: SweepResult) -> None:
    logger.info(
        "IQM %s on the test seeds [95%% interval]: trial %d %s, the starting params %s.",
        metric,
        result.winner,
        result.score,
        result.start_score,
    )
    logger.info("Verdict: %s. %s", result.verdict.word, result.verdict.reason)
    logger.info("See %s. `qsweep promote` writes the winner into params.yaml.", result.report)
