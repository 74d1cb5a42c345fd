"""A sweep that takes a moment, yet gets past TPE's start-up trials and prunes."""

import csv
import shutil
from pathlib import Path
from types import SimpleNamespace

from qsweep import load_config
from qsweep.pipeline.config.write import params_text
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
    return {path.name: path.read_bytes() for path in Path(out, "sweep").iterdir()}


class Scored:
    """Stands in for `TrialRunner`, with a function from a point and a seed to a score."""

    is_out_of_time = False

    def __init__(self, config, score):
        self.seeds, self.score, self.started = config.sweep.seeds, score, []

    def conditions(self, point):
        return {}

    def why_no_verdict(self, point):
        return ""

    def refusal(self, point):
        return ""

    def scales(self, trials):
        return lambda trial: trial

    def start(self, point, seeds, pruner=None, when_idle=False):
        self.started += [(str(point), seed) for seed in seeds]
        results = [SeedResult(seed, "finished", self.score(point, seed), []) for seed in seeds]
        return SimpleNamespace(result=lambda: results)


def searched(config, trainings):
    return Search(config, trainings).run()
