"""A sweep that takes a moment, yet gets past TPE's start-up trials and prunes."""

import csv
import shutil
from pathlib import Path

from benchmarks.stand_in import StandIn
from qsweep import load_config
from qsweep.pipeline.config.write import params_text
from qsweep.pipeline.sweep.retest import Retest
from qsweep.pipeline.sweep.search import Search
from qsweep.pipeline.sweep.trials import SeedResult

TINY = {
    "env": {"id": "picks:Picks", "num_envs": 8, "baseline_episodes": 2},
    "model.hidden": [8],
    "agent.batch_size": 16,
    "agent.warmup_steps": 16,
    "agent.updates_per_step": 0.125,
    "train": {"total_steps": 320, "eval_every_steps": 40, "eval_episodes": 15},
    "evaluate.episodes": 20,
    "render.episodes": 0,
    "tracking.enabled": False,
    "sweep": {
        "strategy": "fixed",
        "trials": 12,
        "generation_size": 4,
        "seeds": [7, 8],
        "test_seeds": [1, 2, 3, 4, 5, 6],
    },
    "sweep.space.agent.gamma.low": 0.9,
    "sweep.space.agent.learning_rate": {"low": 1e-4, "high": 0.2, "log": True},
    "agent.learning_rate": 1e-5,
}


def tiny(**changes):
    """Double underscores in a name stand for dots."""
    dotted = {name.replace("__", "."): value for name, value in changes.items()}
    return load_config(preset="maze", overrides=TINY | dotted)


def make_project(folder, config):
    shutil.copy(Path(__file__).with_name("picks.py"), folder)
    (folder / "params.yaml").write_text(params_text(config, "A test."))


def table(out="outputs"):
    with Path(out, "sweep", "trials.csv").open() as file:
        return list(csv.DictReader(file))


def unranked(rows):
    """A longer sweep has the same trials, but may rank them lower."""
    return [row | {"rank": None} for row in rows]


def outputs(out="outputs"):
    folder = Path(out, "sweep")
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


class Scored(StandIn):
    """Stands in for `TrialRunner`, with a function from a point and a seed to a score.

    The function may also give all the metrics, of which `return` is the score.
    """

    def __init__(self, config, score):
        super().__init__()
        self.score = score
        self.started = []

    def start(self, point, seeds, pruner=None):
        self.started += [(str(point), seed) for seed in seeds]
        return super().start(point, seeds)

    def results(self, point, seeds, pruner):
        results = []
        for seed in seeds:
            metrics = self.score(point, seed)
            if not isinstance(metrics, dict):
                metrics = {"return": metrics}
            results.append(SeedResult(seed, "finished", metrics["return"], [], metrics=metrics))
        return results


def searched(config, trainings):
    return Search(config, trainings).run()


def retested(config, trainings, found):
    """The search's result after the test, and the test's."""
    return Retest(config, trainings, Search(config, trainings)).finish(found)
