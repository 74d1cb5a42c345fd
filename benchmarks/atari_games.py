"""Whether each game that ale-py ships is dealt as ALE deals it, and is fixed by its seed.

    python -m benchmarks.atari_games [GAME...]

Each side starts several episodes, and plays the same actions in them without no-ops or sticky
actions. Episodes count as different games if their screens then differ.
"""

import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import gymnasium
import numpy as np

from benchmarks.harness import print_header, print_row
from qsweep.envs.adapters.atari import Protocol, make_atari

STEPS, EPISODES = 100, 6
MAX_EPISODES = 100
"""In some games another deal is rare, so qsweep gets this many seeds to show one."""
PLAIN = Protocol(screen_size=40, frame_stack=1, noop_max=0, sticky_actions=0, press_fire=False)


class Dealt(NamedTuple):
    by_ale: int
    by_qsweep: int
    is_fixed_by_seed: bool

    @property
    def is_right(self) -> bool:
        return self.is_fixed_by_seed and (self.by_qsweep > 1 or self.by_ale == 1)


def checksum_of(game: gymnasium.Env, seed: int | None) -> int:
    screen, _ = game.reset(seed=seed)
    checksum = 0 if seed is None else zlib.crc32(screen)  # ALE may show a rest of the last game.
    for _ in range(2 * (seed is None)):  # qsweep always plays these, to draw a first screen.
        game.unwrapped.ale.act(0)
    for action in np.random.default_rng(0).integers(game.action_space.n, size=STEPS):
        screen, reward, terminated, *_ = game.step(action)
        checksum = zlib.crc32(screen.tobytes() + repr(reward).encode(), checksum)
        if terminated:
            break
    return checksum


def deal(game_id: str) -> Dealt:
    ale = gymnasium.make(game_id, obs_type="grayscale", repeat_action_probability=0.0)
    checksum_of(ale, None)  # In some games, the first after power-on is like no later one.
    by_ale = set()
    for episode in range(EPISODES):
        by_ale.add(checksum_of(ale, None))
        for _ in range(episode):  # Episodes differ in length, and that is what some games deal by.
            ale.step(0)
    used, new = (make_atari(game_id, PLAIN, {}) for _ in range(2))
    ours = [checksum_of(used, seed) for seed in range(EPISODES)]
    again = [checksum_of(new, EPISODES - 1), checksum_of(used, 0)]
    is_fixed = again == [ours[-1], ours[0]]
    while len(by_ale) > 1 and len(set(ours)) == 1 and len(ours) < MAX_EPISODES:
        ours.append(checksum_of(used, len(ours)))
    return Dealt(len(by_ale), len(set(ours)), is_fixed)


def main() -> None:
    every = [name for name in gymnasium.registry if name.startswith("ALE/")]
    games = [f"ALE/{name}-v5" for name in sys.argv[1:]] or every
    print_header("Game", f"ALE's games in {EPISODES}", "qsweep's", "Fixed by the seed")
    results = []
    with ProcessPoolExecutor() as pool:
        for game, dealt in zip(games, pool.map(deal, games), strict=True):
            print_row(game, *dealt)
            results.append(dealt)
    varied, right = sum(one.by_ale > 1 for one in results), sum(one.is_right for one in results)
    print(f"\nALE varies {varied} of these {len(games)} games, and qsweep is right in {right}.")
    sys.exit(right < len(games))


if __name__ == "__main__":
    main()
