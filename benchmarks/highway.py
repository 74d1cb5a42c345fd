"""highway-fast-v0, trained on EnvPool's copy and scored on highway-env's original.

    python -m benchmarks.highway [--seeds 1000 1001 1002] [--steps N] [--episodes N]

It needs the envpool and benchmarks extras. A seed may train for five CPU-minutes. Its steps are
fixed so that its score repeats, and a row says so if they took longer. The original takes about
0.6 s for each episode that is scored. The params were tuned on seeds below 1000.
"""

import argparse
import statistics
from tempfile import TemporaryDirectory

import qsweep
from benchmarks.harness import Result, cpu_seconds, isolated, machine, print_header, print_row
from qsweep.pipeline.evaluation.scoring import final_metrics, means
from qsweep.pipeline.task.task import make_task

ALLOWED_SECONDS = 300
STEPS = 3_500_000
PARAMS = {
    "env.id": "envpool:highway-fast-v0",
    "env.num_envs": 64,
    "model.hidden": [128, 128, 128],
    "model.history": 0,
    "model.ordered_actions": False,
    "model.torso": "none",
    "agent.gamma": 0.9,
    "agent.epsilon.end": 0.01,
    "agent.epsilon.fraction": 0.6,
    "agent.epsilon.max_hold": 1,
    "agent.novelty": 0,
    "agent.updates_per_step": 0.0625,
    "agent.replay_steps": 500_000,
    "agent.optimizer": "adamw",
    "agent.weight_decay": 0.1,
    "train.eval_every_steps": 0,
    "train.log_every_steps": 100_000,
    "evaluate.episodes": 1000,
    "tracking.enabled": False,
}


def outcome_of(seed: int, steps: int, episodes: int) -> Result:
    """Train one seed, and score its final policy on the copy and on the original."""
    original = {"env.id": "highway_env:highway-fast-v0", "evaluate.episodes": episodes}
    own = {"train.seeds": [seed], "train.total_steps": steps}
    own["evaluate.conditions"] = {"original": original}
    config = qsweep.load_config(preset="general", overrides=PARAMS | own)
    with TemporaryDirectory() as folder:
        policy = qsweep.train(config, folder, workers=1).policies[seed].read_bytes()
    seconds = cpu_seconds()
    # `qsweep.evaluate` would play its baselines on the slow original too.
    task = make_task(config)
    on_original = final_metrics(task.under("original"), policy, seed)
    return {
        "seconds": seconds,
        "copy": means(final_metrics(task, policy, seed))["return"],
        "original": means(on_original)["return"],
        "error": on_original["return"].std(ddof=1) / episodes**0.5,
        "crashes": int((on_original["capped"] == 0).sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1001, 1002])
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--episodes", type=int, default=100, help="scored on the original")
    arguments = parser.parse_args()
    print(f"{machine()}, {arguments.steps:,} steps")
    print_header("Seed", "CPU s to train", "Return on the copy", "On the original", "Crashes")
    scores = []
    for seed in arguments.seeds:
        outcome = isolated(outcome_of, seed, arguments.steps, arguments.episodes)
        scores.append(outcome["original"])
        excess = " (too long)" if outcome["seconds"] > ALLOWED_SECONDS else ""
        print_row(
            seed,
            f"{outcome['seconds']:.0f}{excess}",
            f"{outcome['copy']:.2f}",
            f"{outcome['original']:.2f} ± {outcome['error']:.2f}",
            f"{outcome['crashes']} of {arguments.episodes}",
        )
    print(f"\nMean return on the original: {statistics.fmean(scores):.2f}")


if __name__ == "__main__":
    main()
