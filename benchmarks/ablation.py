"""Each switch of the DQN family alone, and all of Rainbow's, on CartPole with a short budget.

    python -m benchmarks.ablation

It trains into outputs/ablation, and prints what `qsweep compare` says of those folders.
"""

from pathlib import Path

import qsweep

PLAIN = {
    "agent.n_step": 1,
    "agent.gamma": 0.99,
    "agent.learning_rate": 3e-3,
    "agent.updates_per_step": 1 / 32,
    "agent.target_every_updates": 10,
    "env.num_envs": 32,
    "model.value_min": 0,
    "model.value_max": 100,
    "model.atoms": 32,
    "train.seeds": list(range(10)),
    "train.total_steps": 60_000,
    "train.eval_every_steps": 10_000,
    "tracking.enabled": False,
}
RAINBOW = {
    "double": {"agent.double": True},
    "dueling": {"model.dueling": True},
    "n-step": {"agent.n_step": 20},
    "prioritised": {"agent.prioritized.enabled": True},
    "noisy": {"model.noisy": True, "agent.epsilon": {"schedule": "constant", "start": 0}},
    "c51": {"model.distribution": "c51"},
}
VARIANTS = {
    "plain": {},
    **RAINBOW,
    "quantile": {"model.distribution": "quantile", "model.atoms": 16},
    "munchausen": {"agent.munchausen.enabled": True},
    "rainbow": {key: value for switch in RAINBOW.values() for key, value in switch.items()},
}


def main() -> None:
    root = Path("outputs/ablation")
    for name, switches in VARIANTS.items():
        config = qsweep.load_config(preset="cartpole", overrides=PLAIN | switches)
        qsweep.train(config, root / name)
        qsweep.evaluate(config, root / name)
    print(qsweep.compare(*(root / name for name in VARIANTS), out=root / "compare"))


if __name__ == "__main__":
    main()
