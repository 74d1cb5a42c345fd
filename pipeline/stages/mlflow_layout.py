"""What an evaluation adds to its training's runs in MLflow."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from qsweep.errors import QsweepError
from qsweep.pipeline.analysis import plots
from qsweep.pipeline.analysis.curves import Rows, band, returns
from qsweep.pipeline.analysis.pages import as_png
from qsweep.pipeline.evaluation.scoring import global_seed
from qsweep.pipeline.evaluation.trained_policies import TrainFolder
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.train_folder import read_curves
from qsweep.pipeline.rendering.strips import strips_of_play
from qsweep.pipeline.stages.scores import Scores
from qsweep.pipeline.task.isolated import play_isolated
from qsweep.pipeline.tracking.page import seeds_page
from qsweep.pipeline.tracking.periodic_policies import periodic_policies
from qsweep.pipeline.tracking.recorder import Recorder
from qsweep.pipeline.tracking.run_link import RunLink, reopened
from qsweep.pipeline.tracking.tracker import Tracker

CURVE = "evaluate/curve-with-interval.png"
STRIPS = "evaluate/play.png"


def log_evaluation(
    tracker: Tracker,
    outputs: Outputs,
    scores: Scores,
    by_condition: Mapping[str, Scores],
    diagnosis: Sequence[str],
) -> None:
    """Add an evaluation, with the paragraphs of its diagnosis, to the training's MLflow runs."""
    trained = scores.trained
    link = RunLink.of(outputs)
    link.evaluations += 1
    link.save(outputs)
    number = link.evaluations
    rows = read_curves(trained.outputs.curves)
    pictures = {CURVE: _curve(scores, rows), STRIPS: _strips(trained, rows)}
    recorder = reopened(tracker, trained, link, scores.provenance, outputs.tag)
    parent = recorder.run
    parent.tags({"evaluations": number})
    if scores.logs:
        parent.metrics(number, {"log_return": scores.logs["return"]})
    for name, condition_scores in {"": scores, **by_condition}.items():
        _log_scores(recorder, number, outputs, name, condition_scores)
    files = [outputs.learning_curve_plot, outputs.baseline_plot, outputs.diagnosis, outputs.report]
    recorder.log_files(files, "evaluate")
    for path, picture in pictures.items():
        if picture:
            parent.artifact(picture, path)
    headings = {CURVE: "Learning curve", STRIPS: f"Seed {trained.seeds[0]} at each evaluation"}
    page = replace(
        seeds_page(scores.iqm["return"], len(trained.seeds)),
        paragraphs=diagnosis,
        report="evaluate/report.html",
        pictures={headings[path]: [path] for path, picture in pictures.items() if picture},
    )
    parent.describe(page)


def _log_scores(
    recorder: Recorder, number: int, outputs: Outputs, condition: str, scores: Scores
) -> None:
    """Log the metrics and files of the scores under a condition, as the evaluation `number`."""
    parent = recorder.run
    suffix = f" on {condition}" if condition else ""
    finals = {f"final_{key}{suffix}": estimate.value for key, estimate in scores.iqm.items()}
    parent.metrics(number, finals | scores.iqm["return"].as_metrics(f"final_return{suffix}"))
    recorder.log_baselines(scores.verdicts, suffix, number)
    for seed in scores.trained.finished:
        metrics = {f"final_{key}{suffix}": value for key, value in scores.by_seed[seed].items()}
        recorder.seed_run(seed).metrics(number, metrics)
    own = outputs.under(condition)
    for file in (own.metrics, own.episode_scores, own.baseline_scores, own.provenance):
        place = file.relative_to(outputs.evaluate).as_posix()
        parent.artifact(file, f"evaluate/{place}")
        parent.artifact(file, f"evaluations/{number:03}/{place}")


def _curve(scores: Scores, rows: Rows) -> bytes | None:
    """A PNG of the periodic evaluations' returns over the seeds, if there were any."""
    curve = returns(rows, "eval_return", scores.trained.diverged, scores.metrics["random_return"])
    if not curve:
        return None
    points = band(curve, "return")
    has_interval = any(estimate.low is not None for _, estimate in points)
    title = "IQM over seeds, with its 95% interval" if has_interval else "IQM over seeds"
    figure = plots.bands({title: {"greedy evaluation": points}}, "return", {})
    return as_png(figure, dpi=100)


def _strips(trained: TrainFolder, rows: Rows) -> bytes | None:
    """A PNG of the first seed's play at its periodic evaluations, if that can be drawn."""
    task = trained.task
    seed = trained.seeds[0]
    if seed in trained.diverged or not task.config.render.episodes:
        return None
    policies = periodic_policies(trained.outputs, seed)
    if not policies:
        return None
    lengths = {
        int(row["step"]): row["eval_length"]
        for row in rows
        if row["seed"] == seed and "eval_length" in row
    }
    # The user's code may change the current folder.
    files = {step: file.absolute() for step, file in policies.items()}
    with suppress(QsweepError):  # `render-rollouts` says why an environment cannot draw.
        return play_isolated(
            strips_of_play, task, files, lengths, seed, seed=global_seed(task, seed)
        )
    return None
