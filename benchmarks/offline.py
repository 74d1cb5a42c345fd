"""Learning from 20,000 logged steps of a rule of thumb, of whose actions 30% are random.

    python -m benchmarks.offline [--peer PYTHON] [--epsilon E] [--first-seed N] [-S KEY=VALUE]

Each seed has a log of its own. Policies are scored exactly. PYTHON is that of a venv with d3rlpy.
"""

import argparse
import json
import logging
import pkgutil
import subprocess
from collections import defaultdict
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import qsweep
from benchmarks.harness import CHECKOUT, machine, print_header, print_row
from qsweep.pipeline.analysis.statistics import format_score, iqm
from qsweep.pipeline.evaluation.demonstrations import record

RULES = {"Battery": "battery_rule", "Warehouse": "warehouse_rule"}
TASKS = "benchmarks.tasks.tuning"
LOGGED_STEPS, SEEDS = 20_000, 5
PEER_SETTINGS = ("defaults", "as ours")


def returns_of(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    """By learner, from one log in the current folder."""
    env, rule = pkgutil.resolve_name(f"{TASKS}:{name}")(), f"{TASKS}:{RULES[name]}"
    own = [f"env.id={TASKS}:{name}", f"train.seeds=[{seed}]", "tracking.enabled=false"]
    config = qsweep.load_config(preset="offline", overrides=[*own, *options.overrides])
    record(config, rule, Path("log.csv"), LOGGED_STEPS, options.epsilon, seed)
    policy = qsweep.load_policy(qsweep.train(config, workers=1).policies[seed])
    returns = {
        "The log": json.loads(Path("outputs/train/summary.json").read_bytes())["logs"]["return"],
        "qsweep": env.expected_return(policy.batch_q_values(env.observations).argmax(1)),
    }
    np.save("observations.npy", env.observations)
    for setting in PEER_SETTINGS if options.peer else ():
        script = CHECKOUT / "benchmarks/offline_peer.py"
        arguments = [setting, str(seed), str(config.train.offline_updates)]
        subprocess.run([options.peer, "-P", script, *arguments], check=True, capture_output=True)
        returns[f"DiscreteCQL, {setting}"] = env.expected_return(np.load("actions.npy"))
    return returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--epsilon", type=float, default=0.3)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("-S", dest="overrides", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(machine())
    print_header("Task", "Best", "Learner", "IQM return", "Worst seed", "From the log to the best")
    for name in RULES:
        by_learner = defaultdict(list)
        for seed in range(options.first_seed, options.first_seed + SEEDS):
            with TemporaryDirectory() as folder, chdir(folder):
                for learner, earned in returns_of(name, seed, options).items():
                    by_learner[learner].append(earned)
        _, best = pkgutil.resolve_name(f"{TASKS}:{name}")().references()
        logged = iqm(by_learner["The log"])
        for learner, returns in by_learner.items():
            share = (iqm(returns) - logged) / (best - logged)
            scores = map(format_score, (iqm(returns), min(returns)))
            print_row(name, format_score(best), learner, *scores, f"{share:.2f}")


if __name__ == "__main__":
    main()
