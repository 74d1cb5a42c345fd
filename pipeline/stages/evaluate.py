"""The `evaluate` stage: score the final policies, and draw how they learned."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qsweep.pipeline.analysis import plots
from qsweep.pipeline.analysis.curves import returns
from qsweep.pipeline.analysis.routes import ROUTE_COLUMNS, greedy_routes
from qsweep.pipeline.analysis.statistics import Estimate, estimate, iqm
from qsweep.pipeline.artifacts import Folder, Outputs, read_curves
from qsweep.pipeline.config.schema import EVALUATE, Config
from qsweep.pipeline.files import write_csv, write_json
from qsweep.pipeline.ownership import evaluate_files
from qsweep.pipeline.provenance import FILE_NAME, Provenance
from qsweep.pipeline.runs.ram import check_scoring_fits
from qsweep.pipeline.stages.conditions import other_conditions, provenance_of
from qsweep.pipeline.stages.stage_inputs import note_what_was_used
from qsweep.pipeline.tracking.run_link import RunLink
from qsweep.pipeline.tracking.tracker import Tracker
from qsweep.pipeline.tracking.training import reopen_runs, tracker_for
from qsweep.pipeline.training.evaluation import Metrics, final_metrics, means, random_score
from qsweep.pipeline.training.train_folder import TrainFolder, read_train_folder
from qsweep.pipeline.user_code.session import afresh, session

if TYPE_CHECKING:
    import pandas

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
    """Where the scores were written."""

    def to_pandas(self) -> "pandas.DataFrame":
        """The final metrics, with a row for each seed."""
        import pandas

        return pandas.read_csv(self.folder / "seeds.csv")


@session()
def evaluate(config: Config, out: Folder = "outputs") -> Evaluation:
    """Play `evaluate.episodes` greedy episodes with each policy in `out/train`.

    The episodes are the same every time, and training never uses their seeds.
    Writes `out/evaluate`. Scores under other conditions than training's, such as other
    `env.kwargs`, go into a folder of their own beside it.

    Raises:
        UserError: There are no policies, or they are for another environment.
    """
    main = Outputs(out)
    read_train_folder(config, main)  # A refusal must not leave an output folder behind.
    with main.claim(main.evaluate), tracker_for(config) as tracker:
        trained = read_train_folder(config, main)
        task, made = trained.task, provenance_of(trained)
        check_scoring_fits(task)
        outputs = Outputs(out, other_conditions(trained, made, main.evaluate))
        with afresh(task.config) as watcher:
            played = {seed: final_metrics(task, outputs.policy(seed)) for seed in trained.finished}
            random = random_score(task)
        made.reads = watcher.reads
        by_seed = {
            seed: means(played[seed]) if seed in played else random for seed in trained.seeds
        }
        estimates = {
            name: estimate([scores[name] for scores in by_seed.values()]) for name in random
        }
        result = Evaluation(estimates, by_seed, trained.diverged, outputs.evaluate)
        metrics = _metrics(trained, result, played, random)
        _announce(result, metrics)
        _mention_few_games(task.spec.notes.get("atari"))
        with outputs.renewing(outputs.evaluate / FILE_NAME, evaluate_files(outputs)) as staged:
            if config.env.id == MAZE:
                metrics["seeds_with_shortest_routes"] = _report_routes(trained, staged)
            _write_tables(staged, result, played)
            _draw_curves(trained, staged, random["return"])
            write_json(staged.metrics, metrics)
            made.returns = {seed: scores["return"] for seed, scores in by_seed.items()}
            made.write(staged.evaluate)
        note_what_was_used(outputs, EVALUATE, reads=made.reads)
        if outputs.tag:
            logger.info("The conditions are not training's, so this is in %s.", outputs.evaluate)
        if config.tracking.enabled:
            _record(tracker, trained, outputs, made, result)
    return result


def _metrics(
    trained: TrainFolder,
    result: Evaluation,
    played: Mapping[int, Metrics],
    random: Mapping[str, float],
) -> dict[str, Any]:
    task = trained.task
    metrics: dict[str, Any] = {
        name: {
            "mean": estimate([scores[name] for scores in result.by_seed.values()], "mean").value,
            "iqm": interval.value,
            "low": interval.low,
            "high": interval.high,
        }
        for name, interval in result.iqm.items()
        if name != "capped"
    }
    return metrics | {
        "random_return": random["return"],
        "seeds": len(trained.seeds),
        "diverged_seeds": len(trained.diverged),
        "episodes": len(played) * task.config.evaluate.episodes,
        "capped_episodes": sum(int(metrics["capped"].sum()) for metrics in played.values()),
        "step_cap": task.step_cap,
        **({"protocol": task.spec.notes} if task.spec.notes else {}),
    }


def _announce(result: Evaluation, metrics: Mapping[str, Any]) -> None:
    seeds = metrics["seeds"]
    over = f"IQM over {seeds} seeds [95% interval]" if seeds > 1 else "One seed, so no interval"
    shown = ", ".join(f"{name} {value}" for name, value in result.iqm.items() if name != "capped")
    logger.info("%s: %s. A random policy's return is %.4g.", over, shown, metrics["random_return"])
    if metrics["capped_episodes"]:
        logger.info(
            "%(capped_episodes)d of %(episodes)d episodes lasted until the time limit.", metrics
        )
    if result.diverged:
        lost = ", ".join(map(str, result.diverged))
        logger.warning("Diverged seeds count at the random policy's score: %s.", lost)


def _mention_few_games(protocol: Mapping[str, Any] | None) -> None:
    if protocol and not protocol["sticky_actions"]:
        logger.info(
            "Without sticky actions, most games have only %d different starts, which training saw "
            "too. Intervals are over seeds, so games that repeat do not narrow them.",
            protocol["noop_max"] + 1,
        )


def _report_routes(trained: TrainFolder, outputs: Outputs) -> int:
    """Write each seed's routes, and count the seeds whose routes are all shortest."""
    routes = {
        seed: greedy_routes(trained.task, *trained.networks(seed).values())
        for seed in trained.finished
    }
    rows = [{"seed": seed, **row} for seed, rows in routes.items() for row in rows]
    write_csv(outputs.routes, ROUTE_COLUMNS, rows)
    perfect = sum(all(row["shortest"] for row in rows) for rows in routes.values())
    first = trained.finished[0]
    logger.info("Seed %d's routes: %s.", first, "; ".join(row["route"] for row in routes[first]))
    logger.info(
        "%d of %d seeds take a shortest route from every room.", perfect, len(trained.seeds)
    )
    return perfect


def _write_tables(outputs: Outputs, result: Evaluation, played: Mapping[int, Metrics]) -> None:
    episodes = (
        {"seed": seed, "episode": episode, **dict(zip(metrics, values, strict=True))}
        for seed, metrics in played.items()
        for episode, values in enumerate(
            zip(*(values.tolist() for values in metrics.values()), strict=True)
        )
    )
    write_csv(outputs.episode_scores, ["seed", "episode", *result.iqm], episodes)
    seeds = (
        {"seed": seed, "diverged": int(seed in result.diverged), **scores}
        for seed, scores in result.by_seed.items()
    )
    write_csv(outputs.seed_scores, ["seed", "diverged", *result.iqm], seeds)


def _draw_curves(trained: TrainFolder, outputs: Outputs, random_return: float) -> None:
    rows = read_curves(trained.outputs.curves)
    kinds = {"greedy evaluation": "eval_return", "training, with exploration": "return"}
    curves = {
        kind: returns(rows, column, trained.diverged, random_return)
        for kind, column in kinds.items()
    }
    title = trained.task.config.env.id
    figure = plots.learning_curves(curves, "return", title=title, baseline=random_return)
    plots.save(figure, outputs.learning_curve_plot)
    by_step = defaultdict(list)
    for row in next(filter(None, curves.values()), []):
        by_step[int(row["step"])].append(row["return"])
    points = [{"step": step, "return": iqm(by_step[step])} for step in sorted(by_step)]
    write_csv(outputs.learning_curve, ["step", "return"], points)


def _record(
    tracker: Tracker, trained: TrainFolder, outputs: Outputs, made: Provenance, result: Evaluation
) -> None:
    link = RunLink.of(outputs)
    link.evaluations += 1
    link.save(outputs)
    parent, children = reopen_runs(tracker, trained, link, made, outputs.tag)
    summary = {f"final_{name}": interval.value for name, interval in result.iqm.items()}
    parent.metrics(link.evaluations, summary | result.iqm["return"].as_metrics("final_return"))
    parent.tags({"evaluations": link.evaluations})
    scores = (outputs.metrics, outputs.episode_scores, outputs.evaluate / FILE_NAME)
    for file in (*scores, outputs.learning_curve_plot):
        parent.artifact(file, f"evaluate/{file.name}")
    for file in scores:
        parent.artifact(file, f"evaluations/{link.evaluations:03}/{file.name}")
    for seed, run in children.items():
        seed_scores = result.by_seed[seed]
        run.metrics(
            link.evaluations, {f"final_{name}": value for name, value in seed_scores.items()}
        )
