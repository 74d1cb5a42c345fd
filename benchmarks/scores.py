"""The final scores of the presets that train in minutes, on seeds that none was tuned on.

    python -m benchmarks.scores [PRESET...]

It trains into outputs/scores, so a second call reuses the runs that the first one finished.
"""

import sys
from pathlib import Path

import qsweep
from benchmarks.harness import print_header, print_row

FIRST_SEED = 1000
SEEDS = {
    "cartpole": 20,
    "maze": 5,
    "maze-classic": 10,
    "cartpole-classic": 5,
    "cartpole-untuned": 5,
    "rainbow-cartpole": 20,
    "async-q-cartpole": 20,
    "pqn-cartpole": 8,
    "mountain-car": 10,
    "predator-prey": 5,
    "predator-prey-local": 5,
    "minigrid": 5,
    "acrobot": 5,
    "lunar-lander": 5,
}


def main(presets: list[str]) -> None:
    print_header("Preset", "Seeds", "Figure", "IQM [95%]", "Each seed")
    for preset in presets:
        seeds = list(range(FIRST_SEED, FIRST_SEED + SEEDS[preset]))
        overrides = {"train.seeds": seeds, "tracking.enabled": False}
        config = qsweep.load_config(preset=preset, overrides=overrides)
        out = Path("outputs/scores", preset)
        qsweep.train(config, out)
        evaluation = qsweep.evaluate(config, out)
        figure = "length" if preset.startswith("predator-prey") else "return"
        scores = sorted(figures[figure] for figures in evaluation.by_seed.values())
        each = ", ".join(f"{score:.4g}" for score in scores)
        print_row(f"`{preset}`", len(seeds), figure, evaluation.iqm[figure], each)


if __name__ == "__main__":
    main(sys.argv[1:] or list(SEEDS))
