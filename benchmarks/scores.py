"""The final scores of the presets that train in minutes, on seeds that none was tuned on.

    python -m benchmarks.scores [PRESET...]

It trains into outputs/scores, so a second call reuses the runs that the first one finished.
"""

import sys
from pathlib import Path
from typing import Any

import qsweep
from benchmarks.harness import cpu_seconds, print_header, print_row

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
    "gru-cartpole": 5,
    "gru-repeat-previous": 5,
    "deep-sea": 5,
    "iqn-acrobot": 5,
}
# The same agent without the idea that the preset shows.
BESIDE = {
    "gru-cartpole": {"model.recurrent": "none"},
    "gru-repeat-previous": {"model.recurrent": "none"},
    "deep-sea": {
        "model.heads": 1,
        "agent.epsilon": {"schedule": "linear", "start": 1.0, "end": 0.05, "fraction": 0.5},
    },
    "iqn-acrobot": {"model.distribution": "quantile"},
}


def print_scores(preset: str, changes: dict[str, Any], out: Path) -> None:
    seeds = list(range(FIRST_SEED, FIRST_SEED + SEEDS[preset]))
    overrides = changes | {"train.seeds": seeds, "tracking.enabled": False}
    config = qsweep.load_config(preset=preset, overrides=overrides)
    started = cpu_seconds()
    qsweep.train(config, out, workers=1)
    seconds = (cpu_seconds() - started) / len(seeds)
    evaluation = qsweep.evaluate(config, out)
    metric = "length" if preset.startswith("predator-prey") else "return"
    scores = sorted(metrics[metric] for metrics in evaluation.by_seed.values())
    each = ", ".join(f"{score:.4g}" for score in scores)
    kinds = ", ".join(finding.kind for finding in evaluation.findings)
    name = f"`{preset}` {changes or ''}"
    print_row(name, len(seeds), metric, evaluation.iqm[metric], each, f"{seconds:.0f}", kinds)


def main(presets: list[str]) -> None:
    print_header("Preset", "Seeds", "Metric", "IQM [95%]", "Each seed", "CPU s a seed", "Findings")
    for preset in presets:
        print_scores(preset, {}, Path("outputs/scores", preset))
        if preset in BESIDE:
            print_scores(preset, BESIDE[preset], Path("outputs/scores", f"beside-{preset}"))


if __name__ == "__main__":
    main(sys.argv[1:] or list(SEEDS))
