"""The sweep's report: what was searched, what won, how sure that is, and what to do next."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from qsweep.errors import UserError
from qsweep.pipeline.analysis.pages import inlined, write_page
from qsweep.pipeline.analysis.statistics import Estimate, estimate
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.space import GAMMA, Choices, Range
from qsweep.pipeline.config.write import label
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep.points import OWN_TASK, Points, changes, describe
from qsweep.pipeline.sweep.results.advice import Advice
from qsweep.pipeline.sweep.results.charts import Charts, importance_bars
from qsweep.pipeline.sweep.results.importances import importances
from qsweep.pipeline.sweep.results.outcome import Outcome
from qsweep.pipeline.sweep.trials import Trial, ranked, read_records


class SearchCharts(NamedTuple):
    """The charts that do not show the test seeds, as data URLs."""

    curves: list[str]
    slices: list[str]
    importances: str | None


def draw_search(config: Config, trials: Sequence[Trial]) -> SearchCharts:
    """Draw the tuning curves, the history, each varied key's slice, and the importances."""
    space = Points(config).searched()
    charts = Charts(config, trials)
    shares = importances(space, trials, config.sweep.sign)
    has_curves = any(trial.curve for trial in trials)
    curves = [inlined(charts.tuning_curves())] if has_curves else []
    figures = [charts.history()]
    if len({trial.cost for trial in trials if trial.cost}) > 1:
        figures.append(charts.against_cost())
    for key, dimension in space.items():
        if len({repr(trial.point[key]) for trial in trials if key in trial.point}) > 1:
            figures.append(charts.slice(key, dimension))
    return SearchCharts(
        curves=curves,
        slices=[inlined(figure) for figure in figures],
        importances=inlined(importance_bars(shares)) if shares else None,
    )


def write_report(path: Path, outcome: Outcome, drawn: SearchCharts | None = None) -> None:
    """Write the HTML report of a finished sweep.

    Args:
        drawn: What `draw_search` gave for its trials. By default it is drawn here.
    """
    config = outcome.config
    records = outcome.records
    trials = records.trials
    space = Points(config).searched()
    start, winner = records.tested
    tested = outcome.tested
    drawn = drawn or draw_search(config, trials)
    winner_by_model = any(trial.estimate is not None for trial in trials)
    has_curves = records.has_test and any(seed.curve for seed in winner.seeds)
    # The curves are of training's conditions, and with several tasks they are normalised.
    has_condition = config.sweep.condition or config.sweep.test_condition or winner.conditions
    comparable = {} if has_condition else outcome.baselines.get(OWN_TASK, {})
    levels = {name: against.iqm.value for name, against in comparable.items()}
    on_test_seeds = []
    if has_curves:
        on_test_seeds.append(inlined(Charts(config, trials).test_curves(tested, levels)))
    write_page(
        path,
        "sweep/results/report.html",
        config=config,
        records=records,
        is_race=winner_by_model,
        tested=tested,
        outcome=outcome,
        baselines=outcome.baselines,
        advice=Advice(outcome),
        verdict=tested.verdict,
        scores={"start": estimate(start.scores), "winner": estimate(winner.scores)},
        by_metric={
            name: [
                estimate([seed.metrics[name] for seed in side.seeds]) for side in (start, winner)
            ]
            for name in winner.metrics
            if name in start.metrics
        },
        by_task={
            task: [_score_on(task, start), _score_on(task, winner)] for task in config.sweep.tasks
        },
        metrics=list(dict.fromkeys(name for trial in trials for name in trial.metrics)),
        ranking=ranked(trials, config.sweep.sign),
        changes={trial.number: describe(changes(trial.point, start.point)) for trial in trials},
        ranges={key: _in_words(key, dimension) for key, dimension in space.items()},
        curves=on_test_seeds + drawn.curves,
        slices=drawn.slices,
        importances=drawn.importances,
    )


def rewrite_report(outputs: Outputs) -> Path:
    """Write the report of a finished sweep again, whichever qsweep ran it."""
    records = read_records(outputs)
    if not outputs.sweep_result.is_file():
        raise UserError(f"The sweep in {outputs.root} has no winner yet. Finish it first.")
    with outputs.claim(outputs.sweep):
        write_report(outputs.sweep_report, Outcome(records))
    return outputs.sweep_report


def _score_on(task: str, trial: Trial) -> Estimate:
    return estimate([seed.tasks[task].score or 0 for seed in trial.seeds])


def _in_words(key: str, dimension: Choices | Range) -> str:
    if isinstance(dimension, Choices):
        return "one of " + ", ".join(str(label(value)) for value in dimension.values)
    how = f" in steps of {dimension.step:g}" if dimension.step not in (None, 1) else ""
    if dimension.log:
        how = ", on a log scale of 1 - gamma" if key == GAMMA else ", on a log scale"
    return f"{dimension.low:,.10g} to {dimension.high:,.10g}{how}"
