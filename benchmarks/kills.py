"""Kills training at seeded random moments, resumes it, and compares it with an unbroken run.

Run with `python -m benchmarks.kills`. The tests use the same functions, with fewer kills.
"""

import argparse
import multiprocessing
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

SMALL = {"env.num_envs": 4, "model.hidden": [16], "train.seeds": [0, 1]}
REPLAY = {"agent.warmup_steps": 40, "agent.batch_size": 16, "agent.updates_per_step": 0.125}
ONLINE = {"agent.online.rollout_steps": 7, "agent.online.minibatches": 2}
ATARI = {"env.num_envs": 2, "train.seeds": [0], "env.atari.sticky_actions": 0.25}
BOTH_TEAMS = {"env.teams": {"predator": "learned", "prey": "learned"}, "agent.mixer": "qmix"}

# A preset, its steps, and what else changes. Every replay is small enough to wrap round.
SCENARIOS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "defaults": (
        "general",
        4000,
        REPLAY | {"env.id": "Acrobot-v1", "evaluate.max_episode_steps": 50},
    ),
    "history": ("general", 2000, REPLAY | {"env.id": "qsweep/CartPoleNoVelocity-v1"}),
    "novelty": ("general", 2000, REPLAY | {"env.id": "qsweep/DeepSea-v0"}),
    "rows": ("general", 2000, REPLAY | {"env.id": "qsweep/RoomMaze-v0", "model.torso": "rows"}),
    "ordered": ("general", 2000, REPLAY | {"env.id": "Pendulum-v1"}),
    "own-range": ("general", 2000, REPLAY | {"model.distribution": "c51"}),
    "dqn": ("cartpole", 4000, REPLAY),
    "rainbow": ("rainbow-cartpole", 2000, REPLAY),
    "pqn": ("pqn-cartpole", 3000, ONLINE),
    "actor-learner": ("async-q-cartpole", 4000, {"agent.target_every_steps": 100}),
    "taxi": ("maze", 2000, REPLAY | {"env.id": "Taxi-v4"}),
    "maze": ("maze", 2400, REPLAY | {"agent.target": "soft", "agent.munchausen.enabled": True}),
    "teams": ("predator-prey", 1200, REPLAY | BOTH_TEAMS),
    "gru": ("gru-cartpole", 2000, REPLAY | {"agent.prioritized.enabled": True}),
    "gru-pqn": ("pqn-cartpole", 1000, ONLINE | {"model.recurrent": "gru"}),
    "gru-teams": ("predator-prey", 480, REPLAY | BOTH_TEAMS | {"model.recurrent": "gru"}),
    "heads": ("deep-sea", 2000, REPLAY),
    "iqn": ("iqn-acrobot", 2000, REPLAY | {"evaluate.max_episode_steps": 50}),
    "lunar-lander": ("cartpole", 2000, REPLAY | {"env.id": "LunarLander-v3"}),
    "half-cheetah": (
        "half-cheetah",
        2000,
        REPLAY | {"agent.prioritized.enabled": True, "env.kwargs.max_episode_steps": 70},
    ),
    "breakout": ("breakout", 400, REPLAY | ATARI | {"agent.n_step": 3}),
    "pong-pqn": ("pqn-atari", 400, ONLINE | ATARI),
}

# Each command is a process of its own, forked from one that has paid for importing torch.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["qsweep.pipeline.cli.app", "qsweep.pipeline.stages.train"])


@dataclass(frozen=True)
class Blow:
    """A signal that a process sends itself, so that a busy machine cannot make it miss.

    Once any seed has reached `step`, it comes after `seconds`, or else just before that many
    `file_operations` of writing a checkpoint or a result have been done.
    """

    step: int
    seconds: float = 0.0
    file_operations: int = 0
    signal: int = signal.SIGKILL


class Command:
    """`qsweep ARGUMENTS` in `folder`. `prepare` is called in the new process first."""

    def __init__(self, folder: Path, arguments: Sequence[str], *prepare: Callable[[], None]):
        folder.mkdir(parents=True, exist_ok=True)
        self._output, writer = _FORKS.Pipe(duplex=False)
        setup = (folder.resolve(), list(arguments), dict(os.environ), writer, prepare)
        self.process = _FORKS.Process(target=_run_command, args=setup, daemon=True)
        self.process.start()
        writer.close()

    def finish(self) -> tuple[int | None, str]:
        """The exit code, negative for a signal, and all that it printed."""
        with self._output, os.fdopen(self._output.fileno(), closefd=False) as output:
            text = output.read()
        self.process.join()
        return self.process.exitcode, text


def _run_command(
    folder: Path,
    arguments: list[str],
    environment: dict[str, str],
    output: Any,
    prepare: Sequence[Callable[[], None]],
) -> None:
    from qsweep.pipeline.cli.app import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    output.close()
    for step in prepare:
        step()
    sys.argv = ["qsweep", *arguments]
    main()


def strike(blow: Blow) -> None:
    from qsweep.pipeline.training.trainer import Trainer

    run, operations_left = Trainer.run, blow.file_operations

    def send(*_: Any) -> None:
        os.kill(os.getpid(), blow.signal)

    def count(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal operations_left
        if event in ("open", "os.rename", "os.remove") and ".qsweep/res" in str(arguments[0]):
            operations_left -= 1
            if operations_left == 0:
                send()

    def watched_run(trainer: Trainer) -> Iterator[Any]:
        for event in run(trainer):
            if trainer.step >= blow.step and Trainer.run is watched_run:
                Trainer.run = run
                if blow.file_operations:
                    sys.addaudithook(count)
                elif blow.seconds:
                    signal.signal(signal.SIGALRM, send)
                    signal.setitimer(signal.ITIMER_REAL, blow.seconds)
                else:
                    send()
            yield event

    Trainer.run = watched_run


def train_arguments(scenario: str, changes: Mapping[str, Any] | None = None) -> list[str]:
    from qsweep.pipeline.config.write import inline

    preset, steps, own = SCENARIOS[scenario]
    values = {
        **SMALL,
        "agent.replay_steps": steps // 3,
        "train.total_steps": steps,
        "train.log_every_steps": steps // 10,
        "train.eval_every_steps": steps // 2,
        "train.eval_episodes": 1,
        "train.log_episodes": True,
        "train.checkpoint_every_seconds": 0.004,
        "evaluate.max_episode_steps": 20,
        "tracking.enabled": False,
        **own,
        **(changes or {}),
    }
    return ["train", "--preset", preset, *(f"-S{key}={inline(values[key])}" for key in values)]


def random_blows(scenario: str, kills: int, seed: int) -> list[Blow]:
    """Every second one falls while a checkpoint is being written."""
    luck, steps = random.Random(f"{scenario} {seed}"), SCENARIOS[scenario][1]
    moments = sorted(luck.sample(range(steps // 8, steps * 2 // 3), kills))
    return [
        Blow(step, file_operations=luck.randint(2, 8))
        if index % 2
        else Blow(step, seconds=luck.uniform(1e-5, 1e-3))
        for index, step in enumerate(moments)
    ]


def train_through(blows: Sequence[Blow], arguments: Sequence[str], folder: Path) -> list[int]:
    """Run the command until it finishes, and return the step that each restart went on from."""
    resumed = []
    for number, blow in enumerate([*blows, None]):
        striking = [partial(strike, blow)] if blow else []
        code, output = Command(folder, arguments, *striking).finish()
        expected = (-9 if blow.signal == signal.SIGKILL else 128 + blow.signal) if blow else 0
        has_finished = (folder / "outputs/train/summary.json").exists()
        has_warned = re.search("Warning: (?!Episodes .* were cut off)", output)
        if code != expected or has_finished == bool(blow) or has_warned:
            raise RuntimeError(f"After {blow}, the exit code was {code}:\n{output}")
        if number:
            step = re.search(r"from the checkpoint at step ([\d,]+)", output)
            resumed.append(int(step[1].replace(",", "")) if step else 0)
    return resumed


def files_in(folder: Path) -> dict[str, bytes]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()
    started, differing = time.perf_counter(), []
    print("| Scenario | Kills | Resumed from steps | Files |\n| --- | --- | --- | --- |")
    with TemporaryDirectory() as scratch:
        for index, scenario in enumerate(options.scenarios):
            kills = len(range(index, options.kills, len(options.scenarios)))
            arguments = train_arguments(scenario)
            whole, broken = Path(scratch, scenario, "whole"), Path(scratch, scenario, "broken")
            # In a new interpreter, which shares nothing with the forks, not even its hash seed.
            unbroken = [sys.executable, "-m", "qsweep", *arguments, "--out", str(whole)]
            unbroken += ["-Strain.checkpoint_every_seconds=600"]
            subprocess.run(unbroken, cwd=scratch, check=True, capture_output=True)
            blows = random_blows(scenario, kills, options.seed)
            resumed = train_through(blows, arguments, broken)
            expected, found = files_in(whole / "train"), files_in(broken / "outputs/train")
            if found != expected:
                differing.append(scenario)
            verdict = "identical" if found == expected else "DIFFERENT"
            print(f"| {scenario} | {kills} | {', '.join(map(str, resumed))} | {verdict} |")
    print(f"\n{options.kills} kills in {time.perf_counter() - started:.0f} s.")
    sys.exit(f"Resumed runs differ: {', '.join(differing)}." if differing else 0)


if __name__ == "__main__":
    main()
