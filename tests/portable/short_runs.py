"""Short runs of every built-in network, objective and environment, and a hash of each one's bits.

`python -m tests.portable.short_runs` prints them in the form of `hashes.json`.
"""

import hashlib
import json
import sys

from qsweep.pipeline.evaluation.periodic import EPISODES_COLUMN, STEPS_COLUMN
from qsweep.pipeline.resume.run_job import run_job
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.job import Job
from tests.training.runs import GRU, HUNT, PQN, RAINBOW, SWITCHES, short_config, weights_of
from tests.training.toys import toy

EVERY_RUN = {"train.eval_every_steps": 60, "evaluate.episodes": 3, "model.hidden": [37, 80]}
ATARI = {
    "env.id": "ALE/Breakout-v5",
    "env.num_envs": 1,
    "env.atari": {"screen_size": 44, "frame_stack": 2, "noop_max": 3},
    "agent.batch_size": 7,
    "train.total_steps": 28,
    "train.eval_episodes": 1,
    "evaluate": {"episodes": 1, "max_episode_steps": 2},
    "model.hidden": [20],
}
MUNCHAUSEN = {"agent.munchausen.enabled": True}
RUNS = {
    **{name: values for name, values in SWITCHES.items() if name != "agents that leave"},
    "munchausen with c51": MUNCHAUSEN | RAINBOW | {"model.dueling_hidden": 9},
    "munchausen with quantiles": MUNCHAUSEN | {"model.distribution": "quantile", "model.atoms": 21},
    "normal weights": {"model.init_std": 0.3, "agent.epsilon.schedule": "exponential"},
    "large layers": {"model.hidden": [130, 600], "train.total_steps": 40},
    "mountain car": {"env.id": "MountainCar-v0", "env.scale_observations": True},
    "acrobot": PQN | {"env.id": "Acrobot-v1", "agent.epsilon.schedule": "cosine"},
    "frozen lake": {"env.id": "FrozenLake-v1"},
    "windows": HUNT | {"env.kwargs.img_mode": True, "env.kwargs.communication_bits": 1},
    "nature": ATARI | RAINBOW,
    "small": ATARI | {"model.torso": "small", "model.torso_norm": True, "model.pixel_mean": 87},
    "background": ATARI | {"model.torso": "small", "agent.batch_size": 9},
    "minatar": PQN | {"env.id": "MinAtar/Seaquest-v0", "model.torso": "minatar"},
    "gru with stacked frames": ATARI | GRU | {"model.torso": "small"},
    "der with shifts": ATARI | {"model.torso": "der", "agent.random_shift": 4},
    "impala": ATARI | {"model.torso": "impala", "env.atari.screen_size": 13},
}


def hash_of(name):
    """Of the weights, the curves, the training episodes and the final scores."""
    config = short_config(EVERY_RUN | RUNS[name])
    *_, result = run_job(Job(make_task(config), seed=1, scored=True))
    # qsweep cannot know that the toys' arithmetic is exactly rounded.
    reasons = [reason for reason in result.not_portable if toy("") not in reason]
    assert (result.status, reasons) == ("finished", [])
    assert result.curve[-1]["updates"] > 1
    # What the evaluations cost is no result.
    costs = (EPISODES_COLUMN, STEPS_COLUMN)
    curve = [{name: row[name] for name in row if name not in costs} for row in result.curve]
    bits = hashlib.sha256(json.dumps([curve, result.episodes, result.scores]).encode())
    for _, array in sorted(weights_of(result).items()):
        bits.update(array.tobytes())
    return bits.hexdigest()[:16]


if __name__ == "__main__":
    print(json.dumps({name: hash_of(name) for name in sys.argv[1:] or RUNS}, indent=2))
