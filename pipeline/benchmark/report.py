"""The files of a benchmark: its scores, tables, figures and report."""

from dataclasses import asdict
from typing import Any

from matplotlib.figure import Figure

from qsweep.files import write_csv, write_json, write_text
from qsweep.pipeline.analysis import plots
from qsweep.pipeline.analysis.comparison import TITLES
from qsweep.pipeline.analysis.pages import write_page
from qsweep.pipeline.benchmark.summary import BenchmarkSummary, Outcome
from qsweep.pipeline.benchmark.task_table import latex, markdown, table_of
from qsweep.pipeline.config.keys import params_in_force, training_params
from qsweep.pipeline.formats import VERSIONS
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.task.task import Task
from qsweep.version import VERSION


def write_files(outputs: Outputs, summary: BenchmarkSummary) -> None:
    """Write a benchmark's scores, curves, tables, figures, report and record."""
    curves = summary.curves
    evaluates = summary.curve_column == "eval_return"
    label = "return" if evaluates else "training return"
    aggregates = _aggregate_figures(summary)
    table = table_of(summary)
    figures = {"learning-curves": plots.bands(curves, label, summary.baseline_levels), **aggregates}
    write_csv(outputs.benchmark_scores, list(summary.scores[0]), summary.scores)
    rows = [
        {"agent": outcome.cell.agent, "task": outcome.cell.task, **row}
        for outcome in summary.outcomes
        for row in outcome.rows
    ]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(outputs.benchmark_curves, columns, rows)
    write_text(outputs.markdown_table, markdown(table))
    write_text(outputs.latex_table, latex(table))
    for name, figure in figures.items():
        plots.save_pdf(figure, outputs.figure(name))
    write_page(
        outputs.benchmark_report,
        "benchmark/report.html",
        summary=summary,
        table=table,
        titles=TITLES,
        evaluates=evaluates,
        # Each task has a figure of its own, so that they can stand in one column on a phone.
        curves={
            task: plots.bands({task: bands}, label, summary.baseline_levels)
            for task, bands in curves.items()
        },
        figures=aggregates,
        first_params={
            task: _main_params(by_agent[summary.agents[0]].task)
            for task, by_agent in summary.by_task.items()
        },
    )
    write_json(outputs.benchmark_record, _record(summary))


def _main_params(task: Task) -> dict[str, Any]:
    """The `model` and `agent` params that have an effect on this task."""
    in_force = params_in_force(task.config, task.features)
    return {key: value for key, value in in_force.items() if key.startswith(("model.", "agent."))}


def _aggregate_figures(summary: BenchmarkSummary) -> dict[str, Figure]:
    comparison = summary.comparison
    iqms = {agent: estimates.estimates["iqm"] for agent, estimates in comparison.agents.items()}
    figures = {
        "iqm": plots.intervals({"Aggregate IQM": iqms}, summary.label),
        "profiles": plots.performance_profiles(
            summary.normalised, summary.label, width=plots.NARROW
        ),
    }
    if comparison.matchups:
        chances = {
            name: matchup.probability_of_improvement
            for name, matchup in comparison.matchups.items()
        }
        figures["improvement"] = plots.improvement(chances, comparison.baseline, plots.NARROW)
    return figures


def _record(summary: BenchmarkSummary) -> dict[str, Any]:
    return {
        "format_version": VERSIONS["benchmark"],
        "qsweep_version": VERSION,
        "normalisation": {task: asdict(scale) for task, scale in summary.scales.items()},
        "comparison": summary.comparison.to_dict(),
        "cautions": list(summary.cautions()),
        "failures": summary.failures,
        "cells": list(map(_cell_record, summary.outcomes)),
    }


def _cell_record(outcome: Outcome) -> dict[str, Any]:
    config = outcome.cell.config
    return {
        "agent": outcome.cell.agent,
        "task": outcome.cell.task,
        "iqm": asdict(outcome.iqm) if outcome.iqm else None,
        "random_return": outcome.random_return,
        "diverged": outcome.diverged,
        "portable": not outcome.not_portable,
        "tuned": outcome.tuned,
        "params": training_params(config) | {"evaluate": config.evaluate.model_dump()},
    }
