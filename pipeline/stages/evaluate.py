"""The `evaluate` stage: score the final policies, and draw how they learned."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qsweep.pipeline.analysis import plots
from qsweep.pipeline.analysis.statistics import Estimate, estimate, iqm
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.files import write_csv, write_json
from qsweep.pipeline.stages.outputs import Folder, claim
from qsweep.pipeline.stages.recording import tracker_for
from qsweep.pipeline.stages.routes import ROUTE_COLUMNS, greedy_routes
from qsweep.pipeline.stages.run_link import RunLink
from qsweep.pipeline.stages.trained import Trained, read_trained
from qsweep.pipeline.tracking.tracker import Tracker
from qsweep.pipeline.training.evaluation import Figures, means, random_score
from qsweep.pipeline.training.events import Row
from qsweep.pipeline.training.fingerprint import digest
from qsweep.pipeline.training.scoring import final_figures

MAZE = "qsweep/RoomMaze-v0"

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found. Figures are `return`, `length`, `capped` and a game's own."""

    iqm: dict[str, Estimate]
    """Each figure's interquartile mean over seeds, with its 95% interval."""
    by_seed: dict[int, dict[str, float]]
    """Each seed's figures, as means over its episodes."""
    diverged: list[int]
    """Seeds that stand in the above at the random policy's figures."""


def evaluate(config: Config, out: Folder = "outputs") -> Evaluation:
    """Play `evaluate.episodes` greedy episodes with each policy in `out/train`.

    The episodes are the same every time, and training never saw them. Writes `out/evaluate`.

    Raises:
        UserError: There are no policies, or they are for another environment.
    """
    trained = read_trained(config, out)
    setting = trained.setting
    with claim(out, "evaluate") as folder, tracker_for(config) as tracker:
        weights = [
            {team: network.weights(0) for team, network in trained.networks(seed).items()}
            for seed in trained.finished
        ]
        played = dict(zip(trained.finished, final_figures(setting, weights), strict=True))
        random = random_score(setting)
        by_seed = {
            seed: means(played[seed], 0) if seed in played else random for seed in trained.seeds
        }
        by_figure = {name: [scores[name] for scores in by_seed.values()] for name in random}
        result = Evaluation(
            {name: estimate(values) for name, values in by_figure.items()},
            by_seed,
            trained.diverged,
        )
        metrics = _metrics(trained, result, played, random)
        _announce(result, metrics)
        (folder / "routes.csv").unlink(missing_ok=True)
        if config.env.id == MAZE:
            metrics["seeds_with_shortest_routes"] = _report_routes(trained, folder)
        _write_tables(folder, result, played)
        _draw_curves(trained, folder, random["return"])
        write_json(folder / "metrics.json", metrics)
        if config.tracking.enabled:
            _record(tracker, trained, result, folder)
    return result


def _metrics(
    trained: Trained, result: Evaluation, played: Mapping[int, Figures], random: Mapping[str, float]
) -> dict[str, Any]:
    setting = trained.setting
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
        "episodes": len(played) * setting.config.evaluate.episodes,
        "capped_episodes": sum(int(figures["capped"].sum()) for figures in played.values()),
        "step_cap": setting.step_cap,
        **({"protocol": setting.spec.notes} if setting.spec.notes else {}),
    }


def _announce(result: Evaluation, metrics: Mapping[str, Any]) -> None:
    seeds = metrics["seeds"]
    over = f"IQM over {seeds} seeds [95% interval]" if seeds > 1 else "One seed, so no interval"
    shown = ", ".join(f"{name} {value}" for name, value in result.iqm.items() if name != "capped")
    logger.info("%s: %s. A random policy's return is %.4g.", over, shown, metrics["random_return"])
    if metrics["capped_episodes"]:
        logger.info(
            "%(capped_episodes)d of %(episodes)d episodes were cut off by the step cap "
            "(%(step_cap)d) or the environment's own time limit.",
            metrics,
        )
    if result.diverged:
        lost = ", ".join(map(str, result.diverged))
        logger.warning("Diverged seeds count at the random policy's score: %s.", lost)


def _report_routes(trained: Trained, folder: Path) -> int:
    """Write each seed's routes, and count the seeds whose routes are all shortest."""
    routes = {
        seed: greedy_routes(trained.setting, *trained.networks(seed).values())
        for seed in trained.finished
    }
    rows = [{"seed": seed, **row} for seed, own in routes.items() for row in own]
    write_csv(folder / "routes.csv", ROUTE_COLUMNS, rows)
    perfect = sum(all(row["shortest"] for row in own) for own in routes.values())
    first = trained.finished[0]
    logger.info("Seed %d's routes: %s.", first, "; ".join(row["route"] for row in routes[first]))
    logger.info(
        "%d of %d seeds take a shortest route from every room.", perfect, len(trained.seeds)
    )
    return perfect


def _write_tables(folder: Path, result: Evaluation, played: Mapping[int, Figures]) -> None:
    episodes = (
        {"seed": seed, "episode": episode, **dict(zip(figures, values, strict=True))}
        for seed, figures in played.items()
        for episode, values in enumerate(
            zip(*(one[0].tolist() for one in figures.values()), strict=True)
        )
    )
    write_csv(folder / "episodes.csv", ["seed", "episode", *result.iqm], episodes)
    seeds = (
        {"seed": seed, "diverged": int(seed in result.diverged), **scores}
        for seed, scores in result.by_seed.items()
    )
    write_csv(folder / "seeds.csv", ["seed", "diverged", *result.iqm], seeds)


def _returns(rows: list[Row], column: str, diverged: list[int], random_return: float) -> list[Row]:
    """Each diverged seed goes on at the random policy's return, or the survivors would flatter."""
    curve = [row | {"return": row[column]} for row in rows if column in row]
    steps = sorted({row["step"] for row in curve})
    for seed in diverged:
        last = max((row["step"] for row in rows if row["seed"] == seed), default=0)
        curve += [{"seed": seed, "step": at, "return": random_return} for at in steps if at > last]
    return curve


def _draw_curves(trained: Trained, folder: Path, random_return: float) -> None:
    rows = plots.read_curves(trained.folder / "curves.csv")
    kinds = {"greedy evaluation": "eval_return", "training, with exploration": "return"}
    curves = {
        kind: _returns(rows, column, trained.diverged, random_return)
        for kind, column in kinds.items()
    }
    title = trained.setting.config.env.id
    figure = plots.learning_curves(curves, "return", title=title, baseline=random_return)
    plots.save(figure, folder / "learning-curve.png")
    by_step = defaultdict(list)
    for row in next(filter(None, curves.values()), []):
        by_step[int(row["step"])].append(row["return"])
    points = [{"step": step, "return": iqm(by_step[step])} for step in sorted(by_step)]
    write_csv(folder / "learning-curve.csv", ["step", "return"], points)


def _record(tracker: Tracker, trained: Trained, result: Evaluation, folder: Path) -> None:
    link = RunLink.of(trained.folder)
    identity = digest((folder / "episodes.csv").read_bytes())
    if identity != link.last_evaluation:
        link.evaluations, link.last_evaluation = link.evaluations + 1, identity
        link.save(trained.folder)
    parent, children = trained.reopen_runs(tracker, link)
    summary = {f"final_{name}": interval.value for name, interval in result.iqm.items()}
    returns = result.iqm["return"]
    if returns.low is not None and returns.high is not None:
        summary |= {"final_return_low": returns.low, "final_return_high": returns.high}
    parent.metrics(link.evaluations, summary)
    for name in ("metrics.json", "episodes.csv", "learning-curve.png"):
        parent.artifact(folder / name, f"evaluate/{name}")
    for seed, run in children.items():
        scores = result.by_seed[seed]
        run.metrics(link.evaluations, {f"final_{name}": value for name, value in scores.items()})
