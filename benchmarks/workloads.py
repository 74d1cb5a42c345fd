"""The work that both sides of the speed benchmark do, and qsweep's side of it."""

import contextlib
import json
import logging
import tempfile
import time
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import qsweep
from benchmarks.harness import Result, cpu_seconds
from qsweep.pipeline.cli.app import build_app


@dataclass(frozen=True)
class Workload:
    """Huber loss, Adam, clipping at 10 and a hard target: Stable-Baselines3 has no other DQN."""

    env_id: str
    envs: int
    hidden: tuple[int, ...]
    batch_size: int
    steps: int
    warmup_steps: int = 64
    updates_per_step: float = 0.25
    target_every_updates: int = 100
    replay_steps: int = 20_000
    learning_rate: float = 1e-3
    objective: str | None = None
    scaled: bool = False
    """Observations and rewards are scaled by running statistics, which the peer does not do."""


PLAIN_DQN = {
    "model.history": 0,
    "model.ordered_actions": False,
    "agent.novelty": 0,
    "model.layer_norm": False,
    "model.dueling": False,
    "agent.learning_rate_decay": "none",
    "agent.epsilon": {"fraction": 0.2, "max_hold": 1},
    "agent.n_step": 1,
    "agent.loss": "huber",
    "agent.max_grad_norm": 10,
}
CARTPOLE = Workload("CartPole-v1", envs=16, hidden=(64, 64), batch_size=64, steps=200_000)
PYTHON_CARTPOLE = replace(CARTPOLE, env_id="benchmarks.python_cartpole:OwnCartPole-v0")
OWN_OBJECTIVE = replace(CARTPOLE, objective="benchmarks.own_objective:dqn")
PONG = Workload("PongNoFrameskip-v4", 4, (512,), batch_size=32, steps=2000, learning_rate=1e-4)
MINATAR = Workload("MinAtar/Breakout-v0", 4, (128,), 32, steps=60_000, learning_rate=2.5e-4)
SWEEP_WORK = replace(CARTPOLE, steps=20_000)
SWEEP_TRIALS, SWEEP_SEEDS, SWEEP_EPISODES = 32, (100, 101, 102), 5
SWEEP_SPACE = {
    "agent.gamma": {"low": 0.9, "high": 0.999},
    "agent.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
}


def config_of(work: Workload, **more: Any) -> qsweep.Config:
    shared = ("batch_size", "warmup_steps", "updates_per_step", "target_every_updates")
    agent = {
        key: getattr(work, key) for key in (*shared, "replay_steps", "learning_rate", "objective")
    }
    params = {
        "env": {"id": work.env_id, "num_envs": work.envs, "atari": {"sticky_actions": 0}},
        "model": {
            "hidden": work.hidden,
            "torso": "minatar" if work.env_id == MINATAR.env_id else "pixels",
        },
        "agent": agent,
        "train": {"total_steps": work.steps, "eval_every_steps": 0, "device": "cpu"},
        "tracking": {"enabled": False},
    }
    unscaled = {} if work.scaled else {"env.scale_observations": False, "agent.reward_scale": 1}
    return qsweep.load_config(preset="general", overrides=params | PLAIN_DQN | unscaled | more)


def run(config: qsweep.Config) -> float:
    """The CPU seconds that `qsweep run` takes from this process, with all four stages."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("params.yaml").write_text(json.dumps(config.to_dict()))
        started = cpu_seconds()
        assert not build_app()(["run", "--workers=1"], standalone_mode=False)
        return cpu_seconds() - started


def train(work: Workload, seeds: int, precision: str = "fp32") -> Result:
    """Steps a CPU second of `qsweep run`, after a brief run that loads libraries and kernels.

    The peer neither scores its policy nor draws it, so those stages are cut to their least.
    """
    # Every run would warn that its scoring was cut short.
    logging.disable(logging.WARNING)
    least = {
        "model.precision": precision,
        "env.baseline_episodes": 1,
        "evaluate": {"episodes": 1, "max_episode_steps": 10},
        "render.episodes": 0,
    }
    run(config_of(replace(work, steps=2 * work.warmup_steps), **least, **{"train.seeds": [0]}))
    start_up = cpu_seconds()
    seconds = run(config_of(work, **least, **{"train.seeds": list(range(seeds))}))
    return {"rate": seeds * work.steps / seconds, "start_up": start_up}


def floor_rate(work: Workload) -> Result:
    """Steps a second if an update cost only its multiplications, at this core's best rate."""
    import torch

    def multiplications(widths: list[int]) -> list[int]:
        return [inputs * outputs for inputs, outputs in pairwise(widths)]

    if work == PONG:
        convolutions = [20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576]
        layers = convolutions + multiplications([3136, *work.hidden, 6])
    elif work == MINATAR:
        layers = [8 * 8 * 16 * 36, *multiplications([1024, *work.hidden, 6])]
    else:
        layers = multiplications([4, *work.hidden, 2])
    # Two forward passes, the weights' gradients, and the inputs' for all but the first layer.
    a_step = sum(layers) + work.updates_per_step * work.batch_size * (4 * sum(layers) - layers[0])
    square, best = torch.ones(768, 768), 0.0
    for _ in range(20):
        started = time.process_time()
        square @ square
        best = max(best, 768**3 / (time.process_time() - started))
    return {"rate": best / a_step}


def sweep(workers: int) -> Result:
    """Wall seconds from the call to the report. The re-test is cut to one seed, not left out."""
    started = time.perf_counter()
    search = {
        "trials": SWEEP_TRIALS,
        "seeds": SWEEP_SEEDS,
        "test_seeds": [200],
        "space": SWEEP_SPACE,
        "prune": False,
    }
    config = config_of(SWEEP_WORK, sweep=search, evaluate={"episodes": SWEEP_EPISODES})
    with tempfile.TemporaryDirectory() as out:
        qsweep.sweep(config, out, workers=workers)
    return {"rate": 1 / (time.perf_counter() - started)}
