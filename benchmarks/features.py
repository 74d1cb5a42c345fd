"""What each feature costs on a small and a large input, beside an earlier commit that has it.

    python -m benchmarks.features [--commit REVISION] [--rounds N] [PART...]

The parts are sweep, compare, export, logs, history, rows, novelty, actions, teams and offline.
Each figure is the median of the CPU seconds, with those of MLflow's sender and of a user's code.
The command's includes starting Python and all imports. The call then does the same work again in
that process, as a notebook would.
"""

import argparse
import compileall
import inspect
import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import (
    CHECKOUT,
    checkout_of,
    cpu_seconds,
    machine,
    print_header,
    print_row,
    printed_by,
)

TIMED = f"""
import gc, json, logging, os, runpy, sys, time, psutil
{inspect.getsource(cpu_seconds)}
project, words, call = json.loads(sys.argv[1])
os.chdir(project)
logging.disable(logging.WARNING)
def command():
    sys.argv = ["qsweep", *words]
    usual = gc.get_threshold()
    try:
        runpy.run_module("qsweep", run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    gc.set_threshold(*usual)
command()
by_command = cpu_seconds()
import qsweep
exec(call)
print(by_command, cpu_seconds() - by_command)
"""
SWEEP = ("sweep", "--workers=1")
TRAIN = ("train", "--workers=1", "--fresh")
STEPS = 10_000
UPDATES = 1_000
LOGGED_TASK = "Acrobot-v1"
EPISODE_STEPS = 100

Params = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """One row of the table: a command and a call that do the same work in a project."""

    feature: str
    size: str
    params: Params = field(default_factory=dict)
    command: Sequence[str] = TRAIN
    call: str = "qsweep.train(qsweep.load_config(), workers=1, fresh=True)"
    write_inputs: Callable[[Path], None] | None = None
    """A function that writes what the command reads into the project's folder."""
    first_command: Sequence[str] = ()
    """A command that prepares the project, and is not timed."""
    is_new: bool = False
    """Whether b156df6 lacks the feature."""


def params_of(env: Params, train: Params, **sections: Params) -> Params:
    """The params of one seed, without MLflow unless a section says otherwise."""
    return {"env": env, "train": {"seeds": [0], **train}, "tracking": {"enabled": False}} | sections


def tiny_params(**sections: Params) -> Params:
    """The params of a run that takes next to no time."""
    return params_of(
        {"id": "MountainCar-v0", "num_envs": 2, "baseline_episodes": 2},
        {"total_steps": 48, "eval_every_steps": 16, "eval_episodes": 1},
        agent={"warmup_steps": 40},
        evaluate={"episodes": 1, "max_episode_steps": 20},
        **sections,
    )


def sweep() -> Iterator[Case]:
    def again(feature: str, size: str, is_tracked: bool = False, **search: Any) -> Case:
        return Case(
            feature=f"A finished {feature} again",
            size=size,
            params=tiny_params(
                sweep={"test_seeds": [1, 2], **search}, tracking={"enabled": is_tracked}
            ),
            command=SWEEP,
            call="qsweep.sweep(qsweep.load_config(), workers=1)",
            first_command=SWEEP,
        )

    # With pruning, or with a race as long, b156df6 alone would take several minutes.
    fixed = {"sampler": "random", "prune": False, "seeds": [7]}
    yield again("race", "24 trainings", budget=24)
    yield again("race", "120 trainings", budget=120)
    yield again("fixed sweep", "1,000 trials", trials=1000, **fixed)
    yield again("fixed sweep in MLflow", "25 trials", is_tracked=True, trials=25, **fixed)


def write_scores(agents: int, tasks: int, seeds: int, project: Path) -> None:
    scores = np.random.default_rng(0).lognormal(size=(agents, tasks, seeds))
    lines = [
        f"agent {agent},task {task},{seed},{score + agent / 10:.4f}"
        for (agent, task, seed), score in np.ndenumerate(scores)
    ]
    (project / "scores.csv").write_text("\n".join(["agent,task,seed,score", *lines]))


def compare() -> Iterator[Case]:
    for agents, tasks, seeds in [(2, 2, 5), (5, 40, 12)]:
        yield Case(
            feature="`compare`",
            size=f"{agents} agents, {tasks} tasks, {seeds} seeds",
            command=["compare", "scores.csv"],
            call="qsweep.compare('scores.csv', out='outputs/compare')",
            write_inputs=partial(write_scores, agents, tasks, seeds),
        )


def export() -> Iterator[Case]:
    models: dict[str, Params] = {
        "the default network": {},
        "3 layers of 1,024, and a GRU": {"hidden": [1024] * 3, "recurrent": "gru"},
    }
    for size, model in models.items():
        yield Case(
            feature="`export`",
            size=size,
            params=tiny_params(model=model),
            command=["export", "outputs/train/seed-0/policy.safetensors"],
            call="command()",  # The public API has no function for it.
            first_command=TRAIN,
        )


def write_table(name: str, steps: int, project: Path) -> None:
    generator = np.random.default_rng(0)
    rows = np.arange(steps)
    table = pa.table(
        {
            "episode": rows // EPISODE_STEPS,
            **{f"observation_{i}": generator.uniform(-1, 1, steps).round(6) for i in range(6)},
            "action": generator.integers(3, size=steps),
            "reward": generator.normal(size=steps).round(3),
            "terminated": rows % EPISODE_STEPS == EPISODE_STEPS - 1,
        }
    )
    write = pq.write_table if name.endswith(".parquet") else pyarrow.csv.write_csv
    write(table, project / name)


def write_minari(name: str, steps: int, project: Path) -> None:
    import minari

    generator = np.random.default_rng(0)
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=generator.uniform(-1, 1, (EPISODE_STEPS + 1, 6)).astype(np.float32),
            actions=generator.integers(3, size=EPISODE_STEPS),
            rewards=generator.normal(size=EPISODE_STEPS).tolist(),
            terminations=[False] * (EPISODE_STEPS - 1) + [True],
            truncations=[False] * EPISODE_STEPS,
        )
        for _ in range(steps // EPISODE_STEPS)
    ]
    os.environ["MINARI_DATASETS_PATH"] = str(project)
    with warnings.catch_warnings(action="ignore"):  # It would like an author, a link and so on.
        minari.create_dataset_from_buffers(name, episodes, gymnasium.make(LOGGED_TASK))


def logged(feature: str, name: str, steps: int, updates: int) -> Case:
    train = {"logs": [name], "offline_updates": updates, "total_steps": 0}
    return Case(
        feature=feature,
        size=f"{steps:,} steps",
        params=params_of({"id": LOGGED_TASK}, train),
        write_inputs=partial(write_table if "." in name else write_minari, name, steps),
    )


def logs() -> Iterator[Case]:
    """Each makes a single update, so that reading is all that grows with the log."""
    for kind, name, most in [
        ("CSV", "log.csv", 10**6),
        ("Parquet", "log.parquet", 10**6),
        ("Minari", "log-v0", 10**5),
    ]:
        for steps in (1000, most):
            yield logged(f"Reading {kind}", name, steps, updates=1)


def offline() -> Iterator[Case]:
    for steps in (1000, 10**6):
        yield logged(f"{UPDATES:,} updates on a log", "log.parquet", steps, UPDATES)


def trained(feature: str, task: str, sizes: Params, is_new: bool, **sections: Params) -> Case:
    """The case that trains one seed on a task of `benchmarks/tasks/sized.py`."""
    return Case(
        feature=f"{STEPS:,} steps with {feature}",
        size=", ".join(f"{count} {name}" for name, count in sizes.items()),
        params=params_of(
            {"id": f"sized:{task}", "kwargs": sizes}, {"total_steps": STEPS}, **sections
        ),
        is_new=is_new,
    )


def history() -> Iterator[Case]:
    for count in (4, 128):
        yield trained("history", "Sensors", {"readings": count}, is_new=True, model={"history": 4})


def rows() -> Iterator[Case]:
    for sizes in ({"rows": 5, "columns": 3}, {"rows": 40, "columns": 8}):
        yield trained("rows", "Offers", sizes, is_new=True, model={"torso": "rows"})


def novelty() -> Iterator[Case]:
    for count in (4, 128):
        yield trained("novelty", "Sensors", {"readings": count}, is_new=True, agent={"novelty": 1})


def actions() -> Iterator[Case]:
    for count in (3, 40):
        yield trained("a factored action", "Dials", {"dials": count}, is_new=False)


def teams() -> Iterator[Case]:
    for count in (2, 8):
        kwargs = {"size": 6 + count, "predator": count, "prey": count}
        env = {"id": "qsweep/PredatorPrey-v0", "kwargs": kwargs}
        yield Case(
            feature=f"{STEPS:,} steps of a team, with VDN",
            size=f"{count} agents",
            params=params_of(env, {"total_steps": STEPS}, agent={"mixer": "vdn"}),
        )


def run(source: Path, project: Path, command: Sequence[str], call: str = "") -> list[float]:
    """The CPU seconds of the command, and of the call after it."""
    printed = printed_by(source, TIMED, json.dumps([str(project), command, call]))
    return [float(word) for word in printed.split()[-2:]]


def prepare(case: Case, source: Path, project: Path) -> None:
    project.mkdir()
    (project / "params.yaml").write_text(json.dumps(case.params))
    shutil.copy(CHECKOUT / "benchmarks/tasks/sized.py", project)
    if case.write_inputs:
        case.write_inputs(project)
    if case.first_command:
        run(source, project, case.first_command)


@cache
def kernels_folder(source: Path) -> Path:
    script = "from qsweep.compiler import CACHE_FOLDER; print(CACHE_FOLDER)"
    return Path(printed_by(source, script).decode().strip())


def timed(case: Case, source: Path, project: Path) -> list[float]:
    """The seconds of the case's command and call. They are taken again if a kernel was compiled."""
    compiled = set(kernels_folder(source).iterdir())
    seconds = run(source, project, case.command, case.call)
    if set(kernels_folder(source).iterdir()) == compiled:
        return seconds
    return run(source, project, case.command, case.call)


def print_case(case: Case, earlier: Path, rounds: int) -> None:
    sources = [CHECKOUT] if case.is_new else [CHECKOUT, earlier]
    with TemporaryDirectory() as folder:
        projects = {source: Path(folder, str(side)) for side, source in enumerate(sources)}
        for source, project in projects.items():
            prepare(case, source, project)
        taken = [[timed(case, *side) for side in projects.items()] for _ in range(rounds)]
    cells = []
    for way in range(2):
        medians = [median(sides[side][way] for sides in taken) for side in range(len(sources))]
        cells += [f"{seconds:.2f}" for seconds in medians] + [""] * (2 - len(sources))
    print_row(case.feature, case.size, *cells)


def main() -> None:
    makers = (sweep, compare, export, logs, history, rows, novelty, actions, teams, offline)
    parts = {maker.__name__: maker for maker in makers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--commit", default="b156df6", help="by default, qsweep 0.5.0")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in parts]:
        parser.error(f"There is no part {unknown[0]}. There are: {', '.join(parts)}.")
    print(machine())
    then = f"At {options.commit}"
    print_header("Feature", "Input", "Command, CPU s", then, "Python, CPU s", then)
    with checkout_of(options.commit) as earlier:
        compileall.compile_dir(earlier, quiet=2)
        for name in options.parts:
            for case in parts[name]():
                print_case(case, earlier, options.rounds)


if __name__ == "__main__":
    main()
