"""What a seed and a step cost beside an earlier commit, and what a second worker gains.

    python -m benchmarks.throughput [--commit REVISION] [--rounds N] [PART...]

The parts are seeds, steps, workers and profile. The two sides of each row run in turn, so the
machine should be otherwise idle.
"""

import argparse
import inspect
import json
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import workloads
from benchmarks.harness import (
    CHECKOUT,
    checkout_of,
    cpu_seconds,
    isolated,
    machine,
    print_header,
    print_row,
    printed_by,
)
from benchmarks.tasks import idle
from benchmarks.waiting import Project

PRELUDE = f"""
import json, sys, time, psutil, qsweep
{inspect.getsource(cpu_seconds)}
with open("params.yaml", "w") as file:
    file.write(sys.argv[1])
def seconds(seeds, steps):
    changes = {{"train.seeds": seeds, "train.total_steps": steps, "tracking.enabled": False}}
    config = qsweep.load_config(overrides=changes)
    started = cpu_seconds()
    qsweep.train(config, f"{{seeds[0]}}", workers=1)
    return (cpu_seconds() - started) / len(seeds)
seconds([99], 20_000)  # This loads the kernels.
"""
SEED = PRELUDE + "print(seconds(list(range(int(sys.argv[2]))), int(sys.argv[3])))"
STEP = f"""
with open("idle.py", "w") as file:
    file.write({inspect.getsource(idle)!r})
{PRELUDE}
few, many = 40_000, 440_000
in_qsweep = seconds([0], many) - seconds([1], few)
import idle
env = getattr(idle, sys.argv[2])()
action = env.action_space.sample()
started = time.process_time()
for episode in range((many - few) // idle.EPISODE_STEPS):
    env.reset(seed=episode)
    for _ in range(idle.EPISODE_STEPS):
        env.step(action)
print(1e6 * (in_qsweep - (time.process_time() - started)) / (many - few))
"""
SEEDS = {
    "A default CartPole seed": ({}, 3, 200_000),
    "A GRU seed, of 40,000 steps": ({"model": {"recurrent": "gru"}}, 1, 40_000),
    "A seed with the user's objective": (
        {"agent": {"objective": "benchmarks.own_objective:dqn"}},
        1,
        200_000,
    ),
}
"""The params of each row, and how many seeds of how many steps are timed."""
BARELY_LEARNING = {
    "format_version": 3,  # Both sides read this, and it leaves nothing to random play.
    "agent": {"updates_per_step": 1e-4},
    "train": {"eval_every_steps": 0},
}


def print_ratio(
    name: str, ours: Callable[[], float], base: Callable[[], float], rounds: int
) -> None:
    pairs = [(ours(), base()) for _ in range(rounds)]
    ratios = [own / other for own, other in pairs]
    medians = (f"{median(side):.2f}" for side in zip(*pairs, strict=True))
    print_row(name, *medians, f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def figure_of(source: Path, script: str, params: dict, *arguments: object) -> Callable[[], float]:
    return lambda: float(printed_by(source, script, json.dumps(params), *map(str, arguments)))


def seeds(earlier: Path, rounds: int) -> None:
    print_header("Work", "CPU s", "Earlier", "Median ratio (range)")
    for name, row in SEEDS.items():
        print_ratio(name, figure_of(CHECKOUT, SEED, *row), figure_of(earlier, SEED, *row), rounds)


def steps(earlier: Path, rounds: int) -> None:
    """What is left of a long run's time without a short run's, and without the environment's."""
    print_header("What qsweep adds to a step", "Microseconds", "Earlier", "Median ratio (range)")
    for name in ("Flat", "Nested"):
        row = (BARELY_LEARNING | {"env": {"id": f"idle:{name}"}}, name)
        print_ratio(name, figure_of(CHECKOUT, STEP, *row), figure_of(earlier, STEP, *row), rounds)


def workers(earlier: Path, rounds: int) -> None:
    def seconds(count: int) -> float:
        with TemporaryDirectory() as folder:
            project = Project(CHECKOUT, Path(folder))
            project.qsweep("init", ".")
            return project.qsweep("sweep", "-S", "sweep.budget=32", f"--workers={count}")

    print_header("Command", "One worker, s", "Two", "Median ratio (range)")
    print_ratio("`qsweep sweep -S sweep.budget=32`", lambda: seconds(1), lambda: seconds(2), rounds)


def _parts_of_a_seed() -> dict[str, float]:
    """The seconds that a default seed spends in each of its parts, and in all."""
    import qsweep
    from qsweep.models.agents.base import Agent
    from qsweep.models.kernels import fused_learner
    from qsweep.models.replay.buffer import ReplayBuffer
    from qsweep.pipeline.task.task import make_task
    from qsweep.pipeline.training.trainer import Trainer

    task = make_task(qsweep.load_config(preset="general"))
    spent: Counter[str] = Counter()

    def time_calls(name: str, owner: object, attribute: str) -> None:
        function = getattr(owner, attribute)

        def timed(*arguments: object, **keywords: object) -> object:
            started = time.perf_counter()
            result = function(*arguments, **keywords)
            spent[name] += time.perf_counter() - started
            return result

        setattr(owner, attribute, timed)

    list(Trainer(task, seed=99).run())  # This loads the kernels.
    trainer = Trainer(task, seed=0)
    time_calls("The updates' kernel", fused_learner, "_update")
    time_calls("Drawing batches", ReplayBuffer, "draw")
    time_calls("Acting and exploring", trainer.collector.explorers["agent"], "act")
    time_calls("The environments' steps", trainer.collector.envs, "step")
    time_calls("Storing steps", Agent, "observe")
    time_calls("Rows of the curves, with their evaluations", trainer, "_log")
    started = time.perf_counter()
    list(trainer.run())
    whole = time.perf_counter() - started
    return {**spent, "All else": whole - spent.total(), "The whole seed": whole}


def profile(earlier: Path, rounds: int) -> None:
    defaults = workloads.Workload("CartPole-v1", 32, (64, 64), 128, 200_000, updates_per_step=1 / 8)
    taken = [isolated(_parts_of_a_seed) for _ in range(rounds)]
    seconds = {name: median(spent[name] for spent in taken) for name in taken[0]}
    del seconds["peak_mb"]
    floor = defaults.steps / isolated(workloads.floor_rate, defaults)["rate"]
    seconds["Its multiplications alone, at this core's best rate"] = floor
    print_header("Part of a default CartPole seed", "Seconds", "Share")
    for name, part in seconds.items():
        print_row(name, f"{part:.2f}", f"{part / seconds['The whole seed']:.0%}")


def main() -> None:
    parts = {part.__name__: part for part in (seeds, steps, workers, profile)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", type=parts.__getitem__)
    parser.add_argument("--commit", default="b156df6", help="by default, qsweep 0.5.0")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    with checkout_of(options.commit) as earlier:
        for part in options.parts or parts.values():
            part(earlier, options.rounds)


if __name__ == "__main__":
    main()
