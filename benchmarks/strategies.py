"""The race beside the fixed strategy in real sweeps, by their winners' scores on the test seeds.

    python -m benchmarks.strategies [PRESET...]

The trainings are cut short, since with a preset's own steps nearly every sweep finds a top score.
"""

import sys
from tempfile import TemporaryDirectory

import qsweep
from benchmarks.harness import machine, print_header, print_row
from qsweep.pipeline.analysis.statistics import estimate

SAMPLER_SEEDS = range(4)
STEPS = {"cartpole-untuned": 20_000, "pqn-cartpole": 40_000}


def winners_score(preset: str, strategy: str, seed: int, out: str) -> float:
    """Each sweep has 48 trainings, and tuning seeds of its own."""
    tuning_seeds = [100 + 3 * seed + offset for offset in range(3)]
    overrides = {
        "sweep": {"strategy": strategy, "trials": 16, "sampler_seed": seed, "seeds": tuning_seeds},
        "sweep.space": qsweep.load_config(preset="cartpole-untuned").sweep.space,
        "train.total_steps": STEPS[preset],
        "train.eval_every_steps": STEPS[preset] // 5,
        "evaluate.episodes": 20,
        "tracking.enabled": False,
    }
    return qsweep.sweep(
        qsweep.load_config(preset=preset, overrides=overrides), out, workers=1
    ).score.value


def main() -> None:
    print(machine())
    print_header("Preset", "Strategy", "Mean of the winners' test scores", "Each sweep's")
    for preset in sys.argv[1:] or STEPS:
        with TemporaryDirectory() as out:
            for strategy in ("race", "fixed"):
                scores = [winners_score(preset, strategy, seed, out) for seed in SAMPLER_SEEDS]
                each = ", ".join(f"{score:.0f}" for score in scores)
                print_row(f"`{preset}`", strategy, estimate(scores, "mean"), each)


if __name__ == "__main__":
    main()
