"""Each preset's training time beside that of an earlier commit, in turn on this machine.

    python -m benchmarks.presets [--commit REVISION] [PRESET...]

Both sides train the preset's own seeds, for a share of its steps. Each first trains for a moment,
so that neither imports nor the loading of kernels are timed.
"""

import argparse
import json
from pathlib import Path

from benchmarks.harness import CHECKOUT, checkout_of, machine, print_header, print_row, printed_by

STEPS = {
    "acrobot": 200_000,
    "async-q": 8000,
    "async-q-cartpole": 50_000,
    "atari": 800,
    "breakout": 6000,
    "cartpole": 100_000,
    "cartpole-classic": 10_000,
    "lunar-lander": 20_000,
    "maze": 6000,
    "maze-classic": 5000,
    "mountain-car": 100_000,
    "pong": 6000,
    "pqn-atari": 8192,
    "pqn-cartpole": 100_000,
    "predator-prey": 50_000,
    "predator-prey-local": 50_000,
    "rainbow-atari": 400,
    "rainbow-cartpole": 40_000,
}
TIMED = """
import json, sys, time, qsweep
preset, overrides = sys.argv[1], json.loads(sys.argv[2])
brief = {"train.seeds": [99], "train.total_steps": min(overrides["train.total_steps"] // 4, 9000)}
qsweep.train(qsweep.load_config(preset=preset, overrides=overrides | brief), "first", workers=1)
config, started = qsweep.load_config(preset=preset, overrides=overrides), time.process_time()
qsweep.train(config, workers=1)
print(time.process_time() - started)
"""


def cpu_seconds(source: Path, preset: str) -> float:
    overrides = {
        "train.total_steps": STEPS[preset],
        "train.total_episodes": None,
        "train.eval_every_steps": 0,
        "agent.warmup_steps": 64,
        "tracking.enabled": False,
    }
    return float(printed_by(source, TIMED, preset, json.dumps(overrides)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", metavar="PRESET")
    parser.add_argument("--commit", default="8b35fe1", help="by default, qsweep 0.1.0")
    options = parser.parse_args()
    print(machine())
    print_header("Preset", "Steps", "CPU s", f"At {options.commit}", "Times as fast")
    with checkout_of(options.commit) as earlier:
        for preset in options.presets or STEPS:
            now, then = (cpu_seconds(source, preset) for source in (CHECKOUT, earlier))
            cells = (f"{STEPS[preset]:,}", f"{now:.1f}", f"{then:.1f}", f"{then / now:.2f}")
            print_row(f"`{preset}`", *cells)


if __name__ == "__main__":
    main()
