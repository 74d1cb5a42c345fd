"""A sweep's results as files for programs: trials.csv, records.json and result.json."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from qsweep.files import write_csv
from qsweep.pipeline.analysis.statistics import estimate
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import label
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep.points import Points
from qsweep.pipeline.sweep.results.outcome import Outcome
from qsweep.pipeline.sweep.strategy import strategy_name
from qsweep.pipeline.sweep.trials import (
    Records,
    SweepResult,
    Trial,
    metric_on,
    places,
    total_cost,
    write_records,
)

LEADING_COLUMNS = ("number", "state", "value")
TRAILING_COLUMNS = ("seeds", "rank", "note", "cost", "feasible")


def write_tables(outputs: Outputs, config: Config, records: Records) -> None:
    """Write records.json and trials.csv."""
    write_records(outputs.sweep_records, records)
    rows = rows_of(config, records.trials)
    columns = [*LEADING_COLUMNS, *Points(config).space, *TRAILING_COLUMNS]
    columns += [name for row in rows for name in row]
    cells = [{name: label(value) for name, value in row.items()} for row in rows]
    write_csv(outputs.trials, list(dict.fromkeys(columns)), cells)


def rows_of(config: Config, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """A row for each trial, as both trials.csv and `SweepResult.trials` have it.

    A row leaves out what its trial lacks, so `write_tables` lists the columns.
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
        if trial.cost is not None:
            row["cost"] = trial.cost
        row["feasible"] = trial.is_feasible
        for name, value in trial.metrics.items():
            is_taken = name in (*LEADING_COLUMNS, *TRAILING_COLUMNS, *config.sweep.space)
            row[f"metric.{name}" if is_taken else name] = value
        rows.append(row)
    return rows


def summary(outcome: Outcome, result: SweepResult) -> dict[str, Any]:
    """The content of result.json."""
    config = outcome.config
    records = outcome.records
    tested = outcome.tested
    trials = records.trials

    def on_test_seeds(trial: Trial) -> dict[str, Any] | None:
        if not records.has_test:
            return None
        scores = {"scores": trial.scores, "metrics": trial.metrics}
        return asdict(estimate(trial.scores)) | scores

    return {
        "metric": config.sweep.metric,
        "decision": result.decision,
        "verdict": result.verdict.word,
        "trials": len(trials),
        "strategy": strategy_name(config),
        "ending": records.ending,
        "trainings": sum(len(seed.tasks) or 1 for trial in trials for seed in trial.seeds),
        "search_cost": round(total_cost(trials), 3),
        "winner": result.winner,
        "winner_cost": result.cost,
        "cheapest": records.cheapest,
        "winner_on_tuning_seeds": trials[result.winner].value,
        "winner_on_test_seeds": on_test_seeds(tested.winner),
        "start_on_test_seeds": on_test_seeds(tested.start),
        "difference": asdict(result.verdict.difference),
        "constraints": {
            str(judgement.constraint): {"verdict": judgement.word, **asdict(judgement.iqm)}
            for judgement in tested.judgements(tested.winner)
        },
        "baselines": {
            metric_on(name, task): against.to_dict()
            for task, verdicts in result.baselines.items()
            for name, against in verdicts.items()
        },
    }
