"""The memory of a full replay of 84x84 Atari frames, and a check that they come back whole.

    python -m benchmarks.replay_memory [--steps N]

The emulator would take minutes to fill it, so 20,000 steps of random play are stored again and
again. Each copy is compressed afresh, and shares no memory with the others.
"""

import argparse
from itertools import cycle, islice

import numpy as np
import psutil

from benchmarks.harness import isolated, print_header, print_row

ENVS, PLAYED = 4, 20_000


def fill(game: str, steps: int) -> dict[str, float]:
    import qsweep
    from qsweep.models.batches import Transition
    from qsweep.models.replay.buffer import ReplayBuffer
    from qsweep.models.replay.layout import ReplayLayout
    from qsweep.models.replay.returns import ReturnRule
    from qsweep.pipeline.task.task import make_task

    task = make_task(qsweep.load_config(preset="atari", overrides={"env.id": game}))
    envs, spec = task.env.make_vector(ENVS), task.architectures["agent"].task
    generator, played = np.random.default_rng(0), []
    envs.reset(np.arange(ENVS), np.arange(ENVS))
    while len(played) * ENVS < PLAYED:
        before, action = envs.observe()["agent"], generator.integers(spec.actions, size=ENVS)
        done = envs.step({"agent": action}).done | (len(played) * ENVS == PLAYED - ENVS)
        after, bootstrap = envs.observe()["agent"].values, np.int8(~done)
        played.append(Transition(before.values, action, np.zeros(ENVS), bootstrap, after, done))
        envs.reset(np.flatnonzero(done), generator.integers(2**31, size=done.sum()))

    empty = psutil.Process().memory_info().rss
    replay = ReplayBuffer(ReplayLayout(spec), ENVS, steps, max_n_step=1)
    for transition in islice(cycle(played), steps // ENVS):
        replay.add(transition)
    used = psutil.Process().memory_info().rss - empty
    for slot in generator.integers(steps, size=1000):
        stored = replay.batch(np.array([slot]), ReturnRule(0.99, 1)).observation[0]
        assert (stored == played[slot // ENVS % len(played)].observation[slot % ENVS]).all()
    return {"bytes": used}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    steps = parser.parse_args().steps
    print_header("Game", f"GB for {steps:,} steps")
    for game in ("ALE/Pong-v5", "ALE/Breakout-v5"):
        print_row(game, f"{isolated(fill, game, steps)['bytes'] / 1e9:.2f}")


if __name__ == "__main__":
    main()
