"""A sweep from its first trial to its report: what is kept, written and said along the way."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.analysis.statistics import estimate, format_score
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config, training_params
from qsweep.pipeline.config.write import params_text
from qsweep.pipeline.files import remove_partial_files, write_csv, write_json, write_text
from qsweep.pipeline.stages.recording import tracker_for
from qsweep.pipeline.sweep.dispatch import Dispatcher
from qsweep.pipeline.sweep.executors import Executor
from qsweep.pipeline.sweep.inputs import identity
from qsweep.pipeline.sweep.points import Points, describe, label, trial_config
from qsweep.pipeline.sweep.pruning import Bar
from qsweep.pipeline.sweep.recording import SweepRecording
from qsweep.pipeline.sweep.report import write_report
from qsweep.pipeline.sweep.search import Retest, generations, retest
from qsweep.pipeline.sweep.start import SweepResult
from qsweep.pipeline.sweep.study import write_study
from qsweep.pipeline.sweep.trials import (
    RECORDS_FILE,
    Records,
    SeedResult,
    Trial,
    ranked,
    read_record,
    write_record,
)
from qsweep.pipeline.tracking.store import state_folder
from qsweep.pipeline.training.evaluation import random_score
from qsweep.pipeline.training.fingerprint import digest, fingerprint
from qsweep.pipeline.training.job import check_before_training
from qsweep.pipeline.training.setting import make_setting

OUTPUTS = ("result.json", "report.html", "best.yaml", "study.db", "trials.csv", RECORDS_FILE)

logger = logging.getLogger("qsweep")


def check_start(config: Config) -> None:
    settings = config.sweep
    for seeds in (settings.seeds, settings.test_seeds):
        check_before_training(make_setting(trial_config(config, {}, seeds)))
    figures = random_score(make_setting(with_values(config, {"env.baseline_episodes": 1})))
    if settings.metric not in figures:
        raise UserError(
            f"sweep.metric: {config.env.id} has no figure {settings.metric!r}. "
            f"It has: {', '.join(figures)}."
        )
    for key in Points(config).idle_keys():
        logger.warning("%s has no effect with these params, so it is not searched.", key)


def conduct(config: Config, folder: Path, executor: Executor | None) -> SweepResult:
    settings, space, key = config.sweep, Points(config).space, identity(config)
    # Not in `folder`, which DVC empties before it runs the sweep.
    store = state_folder(folder.parent) / "sweeps" / key
    if store.parent.exists() and not store.exists():
        logger.info("The params or code differ from earlier sweeps', so this one starts afresh.")
    remove_partial_files(store)
    stored = store / "trials.json"
    known: list[Trial] = read_record(stored, list[Trial]) if stored.exists() else []
    if known:
        logger.info("%d trials are known from an earlier run of this sweep.", len(known))
    for name in OUTPUTS:
        (folder / name).unlink(missing_ok=True)
    dispatcher = Dispatcher(executor, store / "work")
    trials: list[Trial] = []
    with tracker_for(config) as tracker:
        recording = SweepRecording(tracker, config, key)
        for generation in generations(config, known, dispatcher.train):
            trials += generation
            if len(trials) > len(known):
                write_record(stored, trials)
                dispatcher.forget()
                for trial in generation:
                    _announce(trial)
            write_record(folder / RECORDS_FILE, Records(config.to_dict(), trials))
            rows = [{name: label(v) for name, v in _row(one).items()} for one in trials]
            write_csv(folder / "trials.csv", ["number", "state", "value", *space], rows)
            recording.trials(generation)
        write_study(folder / "study.db", space, settings, trials)
        winner = ranked(trials, settings.sign)[0]
        if winner.value is None:
            raise QsweepError(
                f"All {len(trials)} trials diverged or were refused, so there is no winner. "
                "Try a lower range for agent.learning_rate."
            )
        best = trial_config(config, winner.point)
        write_text(folder / "best.yaml", params_text(best, f"Trial {winner.number} of a sweep."))
        logger.info(
            "Trial %d won. Testing it and the starting params on %d fresh seeds.",
            winner.number,
            len(settings.test_seeds),
        )
        tested = retest(
            config, trials[0], winner, lambda configs, bar: _once(configs, bar, dispatcher, store)
        )
        result = SweepResult(
            winner.number,
            best,
            estimate(tested.winner.scores),
            estimate(tested.start.scores),
            tested.verdict,
            [{"value": None, **_row(trial)} for trial in trials],
            folder / "report.html",
        )
        write_report(config, trials, tested, result)
        write_json(folder / "result.json", _summary(config, trials, tested, result))
        recording.finish(result, [folder / name for name in OUTPUTS])
        _announce_result(settings.metric, result)
    return result


def _once(
    configs: Mapping[int, Config], bar: Bar, dispatcher: Dispatcher, store: Path
) -> dict[int, list[SeedResult]]:
    """Train what no earlier re-test has: an extended sweep has the same starting params."""
    paths = {
        number: store / f"test-{digest([training_params(config), fingerprint(config)])}.json"
        for number, config in configs.items()
    }
    missing = {number: configs[number] for number, path in paths.items() if not path.exists()}
    for number, results in dispatcher.train(missing, bar).items():
        write_record(paths[number], results)
    dispatcher.forget()
    return {number: read_record(path, list[SeedResult]) for number, path in paths.items()}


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
    logger.info("Trial %d: %s%s with %s", trial.number, outcome, note, describe(trial.point))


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
