"""The `evaluate` stage: score the final policies, and say why if they have not learned."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from qsweep.errors import QsweepError
from qsweep.files import write_csv, write_json
from qsweep.pipeline.analysis import plots
from qsweep.pipeline.analysis.baselines import AgainstBaseline
from qsweep.pipeline.analysis.curves import returns
from qsweep.pipeline.analysis.routes import ROUTE_COLUMNS, greedy_routes
from qsweep.pipeline.analysis.statistics import Estimate, iqm
from qsweep.pipeline.config.load import stored_config
from qsweep.pipeline.config.schema import EVALUATE, Config
from qsweep.pipeline.diagnosis.diagnose import diagnose, without_findings
from qsweep.pipeline.diagnosis.finding import Finding, without_repeats
from qsweep.pipeline.diagnosis.report import changed_params, write_report
from qsweep.pipeline.evaluation.players import load_network
from qsweep.pipeline.evaluation.scoring import global_seed
from qsweep.pipeline.evaluation.step_counts import step_counter
from qsweep.pipeline.evaluation.trained_policies import (
    TrainFolder,
    read_train_folder,
    warn_of_other_params,
)
from qsweep.pipeline.outputs.history import remember
from qsweep.pipeline.outputs.paths import Folder, Outputs
from qsweep.pipeline.outputs.train_folder import read_curves
from qsweep.pipeline.rendering.rollouts import episode_frames
from qsweep.pipeline.rendering.video import without_devices, write_video
from qsweep.pipeline.runs.ram import check_scoring_fits
from qsweep.pipeline.stages.best_seed import BestSeed, find_best_seed
from qsweep.pipeline.stages.conditions import named_inputs, other_conditions
from qsweep.pipeline.stages.mlflow_layout import log_evaluation
from qsweep.pipeline.stages.scores import Scores
from qsweep.pipeline.stages.stage_inputs import note_what_was_used
from qsweep.pipeline.task.devices import scoring_settings
from qsweep.pipeline.task.env_pool import check_for_reuse
from qsweep.pipeline.task.isolated import play_isolated
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.tracking.labels import config_tag
from qsweep.pipeline.tracking.tracker import tracker_for
from qsweep.pipeline.user_code.session import Session

if TYPE_CHECKING:
    import pandas

FINDINGS_PRINTED = 3
"""The number of findings that are logged. The report has all of them."""
VIDEO_STEPS = 150
"""The most frames in the report's video."""
MAZE = "qsweep/RoomMaze-v0"

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found. Metrics are `return`, `length`, `capped` and a game's own."""

    iqm: dict[str, Estimate]
    """Each metric's interquartile mean over seeds, with its 95% interval."""
    by_seed: dict[int, dict[str, float]]
    """Each seed's metrics, as means over its episodes."""
    diverged: list[int]
    """Seeds that stand in the above at the random policy's metrics."""
    folder: Path = Path()
    """The folder that the scores were written to."""
    baselines: dict[str, AgainstBaseline] = field(default_factory=dict)
    """Each baseline's `iqm` and the `verdict` on the agent against it, by the baseline's name."""
    conditions: dict[str, "Evaluation"] = field(default_factory=dict)
    """The evaluation under each of `evaluate.conditions`, by the condition's name."""
    findings: list[Finding] = field(default_factory=list)
    """The reasons why the agent may not have learned, likeliest first.

    Each has `kind`, `message` and `to_try`.
    """
    best_seed: int | None = None
    """The seed with the highest return on `evaluate.reset_options_each`, if there is a list."""

    def to_pandas(self) -> "pandas.DataFrame":
        """The final metrics, with a row for each seed."""
        import pandas

        return pandas.read_csv(self.folder / "seeds.csv")


def evaluate(config: Config, out: Folder = "outputs") -> Evaluation:
    """Play `evaluate.episodes` episodes with each policy in `out/train`.

    Each seed has episodes of its own, which training never saw and which the baselines play too.
    With `evaluate.reset_options_each`, all seeds play each of those cases once instead.
    Writes `out/evaluate`, with a folder in it for each of `evaluate.conditions`. Scores with other
    `env` params than training's go into a folder of their own beside it.

    Raises:
        UserError: There are no policies, or they are for another environment.
    """
    with Session.open() as session:
        return evaluate_stage(config, Outputs(out), session)


def evaluate_stage(config: Config, main: Outputs, session: Session) -> Evaluation:
    """Do the work of `evaluate`, within a command that may run other stages too.

    Args:
        main: The output folder's paths, without the tag of any other conditions.
    """
    read_train_folder(config, main, session)  # An error must not leave an output folder behind.
    with main.claim(main.evaluate), tracker_for(config) as tracker:
        trained = read_train_folder(config, main, session)
        warn_of_other_params(config, trained)
        task = trained.task
        check_scoring_fits(task)
        others = {
            name: replace(trained, task=task.under(name)) for name in config.evaluate.conditions
        }
        tasks = [task, *(other.task for other in others.values())]
        steps_taken = step_counter(*tasks)
        checked_steps = check_for_reuse(tasks)
        scores = Scores.play(trained)
        logger.info("%s", scores)
        by_condition = {name: Scores.play(other) for name, other in others.items()}
        tag = other_conditions(trained, scores.provenance, main.evaluate)
        outputs = Outputs(main.root, tag)
        for name, condition_scores in by_condition.items():
            logger.info("Under the condition %s:\n%s", name, condition_scores)
            inputs = named_inputs(condition_scores.trained.task.config, session)
            scores.provenance.condition_reads |= condition_scores.provenance.reads | inputs
        _log_caveats(trained)
        evidence = scores.evidence()
        findings = diagnose(evidence)
        to_read = without_repeats(findings)
        remark = "" if findings else without_findings(evidence)
        best = find_best_seed(scores, by_condition)
        with outputs.atomic_write(outputs.evaluate) as staged:
            _write_diagnosis(staged, scores, by_condition, findings, remark, best)
            _write(staged, scores, by_condition, best, steps_taken() + checked_steps)
        if best:
            logger.info("%s To export it:\n  %s", best.summary, best.command)
        if remark:
            logger.info("%s", remark)
        _announce(to_read, outputs)
        note_what_was_used(outputs, EVALUATE, reads=scores.provenance.all_reads)
        if outputs.tag:
            logger.info("The conditions are not training's, so this is in %s.", outputs.evaluate)
        else:
            remember(outputs, "train")
        if config.tracking.enabled:
            description = list(map(str, to_read)) or [remark]
            log_evaluation(tracker, outputs, scores, by_condition, description)
    conditions = {
        name: _evaluation(condition_scores, outputs.under(name))
        for name, condition_scores in by_condition.items()
    }
    return replace(
        _evaluation(scores, outputs),
        conditions=conditions,
        findings=findings,
        best_seed=best.seed if best else None,
    )


def _evaluation(scores: Scores, outputs: Outputs) -> Evaluation:
    return Evaluation(
        iqm=scores.iqm,
        by_seed=scores.by_seed,
        diverged=scores.trained.diverged,
        folder=outputs.evaluate,
        baselines=scores.verdicts,
    )


def _write(
    outputs: Outputs,
    scores: Scores,
    by_condition: Mapping[str, Scores],
    best: BestSeed | None,
    steps: int,
) -> None:
    """Write the tables, metrics and plots of the scores, and a folder for each condition."""
    trained = scores.trained
    more_metrics: dict[str, Any] = {"env_steps": steps}
    if best:
        more_metrics["best_seed"] = best.seed
    for name, condition_scores in by_condition.items():
        condition_scores.write(outputs.under(name))
        summary = {key: condition_scores.metrics[key] for key in ("return", "baselines")}
        more_metrics.setdefault("conditions", {})[name] = summary
    if trained.task.config.env.id == MAZE:
        more_metrics["seeds_with_shortest_routes"] = _report_routes(trained, outputs)
    scores.write(outputs, **more_metrics)
    _draw_curves(scores, outputs)
    panels = {
        title: (panel_scores.iqm["return"], panel_scores.labelled_verdicts)
        for title, panel_scores in {"as trained": scores, **by_condition}.items()
    }
    plots.save(plots.against_baselines(panels), outputs.baseline_plot)


def _write_diagnosis(
    outputs: Outputs,
    scores: Scores,
    by_condition: Mapping[str, Scores],
    findings: list[Finding],
    remark: str,
    best: BestSeed | None,
) -> None:
    """Write the findings as JSON, and the HTML report.

    Args:
        remark: What the report says in place of findings, if there are none.
    """
    write_json(outputs.diagnosis, {"findings": [finding.to_dict() for finding in findings]})
    rows = read_curves(scores.trained.outputs.curves)
    video = _film(scores.trained)
    return_rows = [
        {"seed": row["seed"], "step": row["step"], column: row["return"]}
        for column in ("eval_return", "return")
        for row in returns(rows, column, scores.trained.diverged, scores.metrics["random_return"])
    ]
    as_trained = stored_config(scores.trained.record.params)
    write_report(
        outputs.report,
        rows,
        return_rows,
        scores.levels,
        video,
        scores=scores,
        under=by_condition,
        findings=without_repeats(findings),
        remark=remark,
        tag=config_tag(as_trained),
        changes=changed_params(as_trained, scores.trained.task.features),
        best_seed=best,
        video_steps=VIDEO_STEPS,
    )


def _film(trained: TrainFolder) -> bytes | None:
    """A short video of the first finished seed for the report, or None if there is to be none.

    The report holds a video of its own, since `render-rollouts` may be of other policies.
    """
    seed = trained.finished[0]
    # An environment that cannot draw still gets its scores, and `render-rollouts` says why.
    with suppress(QsweepError):
        if trained.task.config.render.episodes:
            policy = trained.outputs.policy(seed)
            return play_isolated(
                _start_of_episode, trained.task, policy, seed, seed=global_seed(trained.task, seed)
            )
    return None


def _start_of_episode(task: Task, policy: Path, seed: int) -> bytes:
    """An MP4 file of the start of the policy's first episode."""
    team = task.learned[0]
    frames = episode_frames(task, team, load_network(policy, task, team), 0, seed)
    with TemporaryDirectory() as folder, closing(frames), scoring_settings(task), without_devices():
        video = Path(folder, "episode.mp4")
        write_video(video, islice(frames, VIDEO_STEPS), task.spec.frames_per_second)
        return video.read_bytes()


def _announce(findings: list[Finding], outputs: Outputs) -> None:
    """Log the likeliest findings, and point to the report for the rest."""
    for finding in findings[:FINDINGS_PRINTED]:
        logger.warning("%s", finding)
    more = len(findings) - FINDINGS_PRINTED
    remark = f", which has {more} more" if more > 0 else ""
    logger.info("See %s%s.", outputs.report, remark)


def _log_caveats(trained: TrainFolder) -> None:
    """Say what a reader of the scores must know about diverged seeds and Atari's starts."""
    if trained.diverged:
        seeds = ", ".join(map(str, trained.diverged))
        logger.warning("Diverged seeds count at the random policy's score: %s.", seeds)
    protocol = trained.task.spec.notes.get("atari")
    if protocol and not protocol["sticky_actions"]:
        logger.info(
            "Without sticky actions, most games have only %d different starts, which training saw "
            "too. Intervals are over seeds, so games that repeat do not narrow them.",
            protocol["noop_max"] + 1,
        )


def _routes(task: Task, policy: Path) -> list[dict[str, Any]]:
    return greedy_routes(task, load_network(policy, task, task.learned[0]))


def _report_routes(trained: TrainFolder, outputs: Outputs) -> int:
    """Write each seed's routes, and count the seeds whose routes are all shortest."""
    routes = {
        seed: play_isolated(_routes, trained.task, trained.outputs.policy(seed))
        for seed in trained.finished
    }
    rows = [{"seed": seed, **row} for seed, seed_rows in routes.items() for row in seed_rows]
    write_csv(outputs.routes, ROUTE_COLUMNS, rows)
    perfect = sum(all(row["shortest"] for row in seed_rows) for seed_rows in routes.values())
    first = trained.finished[0]
    logger.info("Seed %d's routes: %s.", first, "; ".join(row["route"] for row in routes[first]))
    logger.info(
        "%d of %d seeds take a shortest route from every room.", perfect, len(trained.seeds)
    )
    return perfect


def _draw_curves(scores: Scores, outputs: Outputs) -> None:
    """Plot the learning curves, and write the IQM by step of the first kind that has any rows."""
    trained = scores.trained
    random_return = scores.metrics["random_return"]
    rows = read_curves(trained.outputs.curves)
    kinds = {"greedy evaluation": "eval_return", "training, with exploration": "return"}
    curves = {
        kind: returns(rows, column, trained.diverged, random_return)
        for kind, column in kinds.items()
    }
    if trained.task.config.train.is_offline:
        final = [
            {"seed": seed, "step": 0, "return": score} for seed, score in scores.returns.items()
        ]
        curves = {"after the offline updates": final}
    title = trained.task.config.env.id
    figure = plots.learning_curves(curves, "return", title=title, baselines=scores.levels)
    plots.save(figure, outputs.learning_curve_plot)
    by_step = defaultdict(list)
    first_curve = next((curve for curve in curves.values() if curve), [])
    for row in first_curve:
        by_step[int(row["step"])].append(row["return"])
    points = [{"step": step, "return": iqm(by_step[step])} for step in sorted(by_step)]
    write_csv(outputs.learning_curve, ["step", "return"], points)
