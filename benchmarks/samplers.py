"""TPE beside random search at equal budget, by their winners' scores on the test seeds.

    python -m benchmarks.samplers

The trials are short, since with the preset's own budget nearly every sweep finds a top score.
"""

from tempfile import TemporaryDirectory

import qsweep
from benchmarks.harness import machine, print_header, print_row
from qsweep.pipeline.analysis.statistics import estimate

SAMPLER_SEEDS = range(6)
BUDGET = {
    "train.total_steps": 30_000,
    "train.eval_every_steps": 0,
    "sweep.prune": False,
    "tracking.enabled": False,
}


def sweep(sampler: str, seed: int) -> qsweep.SweepResult:
    overrides = BUDGET | {"sweep.sampler": sampler, "sweep.sampler_seed": seed}
    with TemporaryDirectory() as out:
        return qsweep.sweep(qsweep.load_config(preset="cartpole-untuned", overrides=overrides), out)


def main() -> None:
    print(machine())
    print_header("Sampler", "Winner on the tuning seeds", "On the test seeds", "Each sweep's")
    for sampler in ("tpe", "random"):
        results = [sweep(sampler, seed) for seed in SAMPLER_SEEDS]
        tuned = [result.trials[result.winner]["value"] for result in results]
        tested = [result.score.value for result in results]
        each = ", ".join(f"{score:.0f}" for score in tested)
        print_row(sampler, estimate(tuned), estimate(tested), each)


if __name__ == "__main__":
    main()
