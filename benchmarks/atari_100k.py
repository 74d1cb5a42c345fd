"""The preset `atari-100k` beside the published scores, on one seed of six games.

    python -m benchmarks.atari_100k [--seed N] [-S KEY=VALUE] [GAME...]

A game takes about ten minutes of one core to train, and a few more to score.
"""

import argparse
import statistics
import time
from tempfile import TemporaryDirectory

import qsweep
from benchmarks.harness import machine, print_header, print_row
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.task.task import make_task

# Random and human play, and the means over 100 seeds of DER and DrQ(eps) (Agarwal et al. 2021).
PUBLISHED = {
    "Assault": (222.4, 742.0, 561.5, 579.6),
    "Asterix": (210.0, 8503.3, 535.4, 764),
    "DemonAttack": (152.1, 1971.0, 628, 1322),
    "Jamesbond": (29.0, 302.8, 275.7, 349.1),
    "Krull": (1598.0, 2665.5, 3257, 4402),
    "Seaquest": (68.4, 42054.7, 304.6, 352.3),
}


def print_game(game: str, seed: int, overrides: list[str]) -> None:
    """The score is `evaluate`'s, without the baselines that it plays too."""
    own = [f"env.id=ALE/{game}-v5", f"train.seeds=[{seed}]", "tracking.enabled=false"]
    config = qsweep.load_config(preset="atari-100k", overrides=[*own, *overrides])
    with TemporaryDirectory() as out:
        started = time.process_time()
        policy = qsweep.train(config, out, workers=1).policies[seed]
        trained = time.process_time()
        returns = final_metrics(make_task(config), policy, seed)["return"].tolist()
    minutes = (trained - started) / 60, (time.process_time() - trained) / 60
    error = statistics.stdev(returns) / len(returns) ** 0.5
    print_row(
        game,
        *(f"{score:,g}" for score in PUBLISHED.get(game, [float("nan")] * 4)),
        f"{statistics.fmean(returns):,.1f} ± {error:.0f}",
        *(f"{part:.1f}" for part in minutes),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("-S", dest="overrides", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print(machine())
    print_header(
        *("Game", "Random", "Human", "DER", "DrQ(eps)"),
        *("qsweep", "CPU minutes to train", "To score"),
    )
    for game in options.games or PUBLISHED:
        print_game(game, options.seed, options.overrides)


if __name__ == "__main__":
    main()
