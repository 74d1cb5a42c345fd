"""Predator-prey game steps per CPU second in image mode, observations and resets included.

Run as `python -m benchmarks.predator_prey_game`.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

from qsweep.envs.predator_prey import parallel_env
from qsweep.envs.predator_prey.vector import PredatorPreyVectorEnv

OPTIONS = {"img_mode": True}


def calls_per_cpu_second(call: Callable[[], None], seconds: float) -> float:
    calls, start = 0, time.process_time()
    while (elapsed := time.process_time() - start) < seconds:
        call()
        calls += 1
    return calls / elapsed


def batched_rate(count: int, chasing: bool, seconds: float) -> float:
    generator = np.random.default_rng(0)
    games = PredatorPreyVectorEnv(count, OPTIONS)
    games.reset(np.arange(count), np.arange(count))

    def step() -> None:
        actions = {
            team: generator.integers(len(spec.action_names), size=count * spec.agents)
            for team, spec in games.spec.teams.items()
        }
        if chasing:
            actions["predator"] = games.scripted_actions("predator")
        done = np.flatnonzero(games.step(actions).done)
        games.observe()
        if len(done):
            games.reset(done, generator.integers(2**32, size=len(done)))
            games.observe()

    return count * calls_per_cpu_second(step, seconds)


def single_rate(seconds: float) -> float:
    generator = np.random.default_rng(0)
    env = parallel_env(**OPTIONS)
    env.reset(seed=0)

    def step() -> None:
        actions = generator.integers(env.options.action_count, size=env.num_agents)
        env.step(dict(zip(env.agents, actions.tolist(), strict=True)))
        if not env.agents:
            env.reset()

    return calls_per_cpu_second(step, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="CPU time for each figure")
    seconds = parser.parse_args().seconds
    if not seconds > 0:
        parser.error("--seconds must be above 0")
    # Chasing ends an episode about seven times as often, so it pays for more resets.
    print("| VectorEnv at once | Steps/s, random predators | Steps/s, chasing predators |")
    print("| --- | --- | --- |")
    print(f"| 1 (PettingZoo) | {single_rate(seconds):,.0f} | |")
    for count in (32, 256, 1024):
        random, chasing = (batched_rate(count, chasing, seconds) for chasing in (False, True))
        print(f"| {count} | {random:,.0f} | {chasing:,.0f} |")


if __name__ == "__main__":
    main()
