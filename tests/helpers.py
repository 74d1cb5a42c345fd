"""Tiny runs, and reading what they wrote."""

import csv
import json
import re
import signal
from contextlib import contextmanager
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import qsweep
from qsweep.pipeline.cli.app import build_app
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.write import params_text
from qsweep.pipeline.resume import checkpointed_run, run_job
from qsweep.pipeline.stages.environment_setup import environment_setup
from qsweep.pipeline.training.trainer import Trainer

CHECKOUT = Path(__file__).resolve().parents[1]
FIXTURES = CHECKOUT / "tests" / "fixtures"
TINY = {
    "env.num_envs": 4,
    "env.baseline_episodes": 2,
    "model.hidden": [8],
    "agent.warmup_steps": 20,
    "agent.batch_size": 8,
    "agent.updates_per_step": 0.125,
    "train.seeds": [0, 1],
    "train.total_steps": 200,
    "train.log_every_steps": 40,
    "train.eval_every_steps": 80,
    "train.eval_episodes": 1,
    "evaluate.episodes": 3,
    "evaluate.max_episode_steps": 12,
    "tracking.enabled": False,
}
WITHOUT_AUTO = {
    "env.action_bins": 5,
    "model.history": 0,
    "model.ordered_actions": False,
    "agent.novelty": 0,
}
"""The params that spare a short run the random play by which `auto` chooses."""


def tiny(preset="cartpole", changes=None):
    return qsweep.load_config(preset=preset, overrides=TINY | WITHOUT_AUTO | (changes or {}))


def with_earlier_defaults(path, overrides):
    """A short params file of an earlier release, after the changelog's upgrade steps."""
    steps = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "CHANGELOG.md").read_text(), re.DOTALL)
    earlier = dict(pair for step in steps for pair in flatten(YAML(typ="safe").load(step)))
    own = dict(flatten(YAML(typ="safe").load(Path(path)) or {}))
    lacking = {key: value for key, value in earlier.items() if key not in own}
    return qsweep.load_config(path, overrides=lacking | overrides)


def write_params(config):
    Path("params.yaml").write_text(params_text(config, "For a test."), encoding="utf-8")


def run_stages(config, out="outputs"):
    for stage in (environment_setup, qsweep.train, qsweep.evaluate, qsweep.render):
        stage(config, out)
    return Path(out)


@contextmanager
def while_training(watch):
    """Have `watch(trainer)` called at each event, in whichever process trains.

    It travels to that process by value, so it must be defined inside a function.
    """

    def watched_train(attempt, reads):
        run = Trainer.run

        def watched_run(trainer):
            for event in run(trainer):
                watch(trainer)
                yield event

        Trainer.run = watched_run
        try:
            return (yield from checkpointed_run.train(attempt, reads))
        finally:
            Trainer.run = run

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_job, "_import_and_train", watched_train)
        yield


def interrupted(config, at_step, seed=None, out="outputs", **options):
    """Train until SIGTERM stops this seed, or else the first, at that step."""

    def stop(trainer):
        if trainer.step == at_step and seed in (None, trainer.seed):
            signal.raise_signal(signal.SIGTERM)

    with while_training(stop), pytest.raises(KeyboardInterrupt):
        qsweep.train(config, out, **{"workers": 1} | options)


def command(*arguments, code=0):
    """Run `qsweep ARGUMENTS` in this process, and return what it printed."""
    result = CliRunner().invoke(build_app(), [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(Path(path).read_bytes())


def frames_of(video):
    reader = imageio_ffmpeg.read_frames(str(video))
    width, height = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]
