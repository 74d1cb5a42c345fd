"""The tuned presets beside RL Zoo's own DQN recipes: final scores, steps and CPU time a seed.

    python -m benchmarks.zoo_table [PRESET...]

It takes about an hour of CPU, so each finished measurement is kept in outputs/zoo-table and
is not made again. Delete that folder to measure afresh.
"""

import ast
import json
import sys
import time
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

import qsweep
from benchmarks.harness import Result, isolated, machine, print_header, print_row
from qsweep.files import digest, write_json
from qsweep.pipeline.analysis.statistics import estimate

SEEDS = {"cartpole": 20, "acrobot": 10, "mountain-car": 10, "lunar-lander": 10}
ZOO_SEEDS = (0, 1)
EPISODES = 100
KEPT = Path("outputs/zoo-table")


def ours(config: qsweep.Config) -> Result:
    train, out = qsweep.train, KEPT / digest(config.to_dict())
    started = time.process_time()
    train(config, out, workers=1)
    seconds = time.process_time() - started
    scores = [figures["return"] for figures in qsweep.evaluate(config, out).by_seed.values()]
    return {"scores": scores, "cpu_seconds": seconds / len(scores)}


def zoo(env_id: str, seed: int) -> Result:
    import gymnasium
    from stable_baselines3 import DQN

    recipes = Path(str(distribution("rl_zoo3").locate_file("rl_zoo3/hyperparams/dqn.yml")))
    recipe = YAML(typ="safe").load(recipes)[env_id]
    steps = int(recipe.pop("n_timesteps"))
    call = ast.parse(recipe.pop("policy_kwargs"), mode="eval").body
    network = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    model = DQN(env=env_id, seed=seed, device="cpu", policy_kwargs=network, **recipe)
    started = time.process_time()
    model.learn(steps)
    seconds = time.process_time() - started
    environment, total = gymnasium.make(env_id), 0.0
    for episode in range(EPISODES):
        observation, _ = environment.reset(seed=episode)
        done = False
        while not done:
            action = int(model.predict(observation, deterministic=True)[0])
            observation, reward, terminated, truncated, _ = environment.step(action)
            total, done = total + float(reward), terminated or truncated
    return {"score": total / EPISODES, "steps": steps, "cpu_seconds": seconds}


def kept(name: str, work: Callable[..., Result], *arguments: Any) -> Result:
    path = KEPT / f"{name}.json"
    if not path.exists():
        write_json(path, isolated(work, *arguments))
    return json.loads(path.read_text())


def kept_zoo(env_id: str, seed: int) -> Result:
    return kept(f"zoo-{env_id}-{seed}", zoo, env_id, seed)


def main(presets: list[str]) -> None:
    print(f"{machine()}; one thread; final policies on the same {EPISODES} episodes.")
    print_header(
        *("Preset", "Seeds", "IQM [95%]", "Worst seed", "Steps", "CPU s a seed"),
        *("Zoo's scores", "Zoo's steps", "Zoo's CPU s a seed", "Our share of its time"),
    )
    for preset in presets:
        overrides = {
            "train.seeds": list(range(SEEDS[preset])),
            "train.eval_every_steps": 0,  # Zoo's side is timed without evaluations too.
            "evaluate.episodes": EPISODES,
            "tracking.enabled": False,
        }
        config = qsweep.load_config(preset=preset, overrides=overrides)
        theirs = [kept_zoo(config.env.id, seed) for seed in ZOO_SEEDS]
        own = kept(f"{preset}-{digest(config.to_dict())}", ours, config)
        their_seconds = fmean(run["cpu_seconds"] for run in theirs)
        print_row(
            *(f"`{preset}`", SEEDS[preset], estimate(own["scores"]), f"{min(own['scores']):.1f}"),
            *(f"{config.train.total_steps:,}", f"{own['cpu_seconds']:.1f}"),
            ", ".join(f"{run['score']:.1f}" for run in theirs),
            *(f"{theirs[0]['steps']:,}", f"{their_seconds:.0f}"),
            f"{own['cpu_seconds'] / their_seconds:.1%}",
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(SEEDS))
