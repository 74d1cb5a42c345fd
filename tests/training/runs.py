"""Short training runs, and every switch that they can be made with."""

from contextlib import closing

import safetensors.numpy

from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.datasets.logged_episodes import logged_episodes
from qsweep.pipeline.resume.run_job import run_job
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.job import Job
from qsweep.pipeline.training.trainer import Trainer
from tests.helpers import WITHOUT_AUTO
from tests.training.toys import toy

SHORT = {
    **WITHOUT_AUTO,
    "env.num_envs": 4,
    "model.hidden": [16, 16],
    "model.atoms": 7,
    "agent.learning_rate": 0.01,
    "agent.batch_size": 16,
    "agent.updates_per_step": 0.25,
    "agent.warmup_steps": 16,
    "agent.replay_steps": 40,
    "agent.target_every_updates": 3,
    "agent.online.rollout_steps": 5,
    "train.total_steps": 100,
    "train.log_every_steps": 30,
    "train.eval_every_steps": 0,
    "train.eval_episodes": 2,
    "train.log_episodes": True,
    "train.device": "cpu",
    "evaluate.max_episode_steps": 12,
}
HUNT = {"env.id": "qsweep/PredatorPrey-v0", "env.kwargs": {"size": 4, "episode_length": 9}}
RAINBOW = {
    "model.dueling": True,
    "model.noisy": True,
    "model.distribution": "c51",
    "agent.double": True,
    "agent.n_step": 3,
    "agent.prioritized.enabled": True,
}
PQN = {
    "agent.learner": "online",
    "agent.target": "none",
    "model.layer_norm": True,
    "agent.online.trace_lambda": 0.7,
    "agent.online.epochs": 2,
    "agent.online.minibatches": 3,
}
ACTORS = {
    "agent.learner": "online",
    "agent.online.apply": "per_actor",
    "agent.target_every_steps": 30,
    "agent.epsilon": {"actor_ends": [0.1, 0.5], "actor_odds": [0.5, 0.5]},
}
GRU = {
    "model.recurrent": "gru",
    "model.recurrent_width": 9,
    "agent.sequence_length": 4,
    "agent.burn_in": 2,
}
SARSA = {"agent.algorithm": "expected_sarsa", "agent.sarsa_epsilon": 0.2, "agent.n_step": 1}
TANKS = {"env.id": toy("Tanks")}
HISTORY = {"model.history": 3}
NOVELTY = {"agent.novelty": 2}
ROWS = {"env.id": toy("Queue"), "model.torso": "rows"}
ORDERED = {"model.ordered_actions": True}
SWITCHES = {
    "defaults": {},
    "plain": {
        "env.scale_observations": False,
        "model.layer_norm": False,
        "model.dueling": False,
        "agent.epsilon.max_hold": 1,
        "agent.n_step": 1,
        "agent.loss": "huber",
        "agent.reward_scale": 1,
    },
    "sgd without a target": {"agent.optimizer": "sgd", "agent.target": "none", "agent.loss": "mse"},
    "soft and clipped": {"agent.target": "soft", "agent.max_grad_norm": 0.1},
    "no layer norm": {"model.layer_norm": False, "agent.learning_rate_decay": "cosine"},
    "double dueling": {"agent.double": True, "model.dueling": True},
    "dueling streams": {"model.dueling": True, "model.dueling_hidden": 5},
    "n-step": {"agent.n_step": 4},
    "prioritized": {"agent.prioritized.enabled": True},
    "noisy": {"model.noisy": True},
    "c51": {"model.distribution": "c51"},
    "quantile": {"model.distribution": "quantile"},
    "munchausen": {"agent.munchausen.enabled": True, "env.id": "qsweep/RoomMaze-v0"},
    "rainbow": RAINBOW,
    "pqn": PQN,
    "actors": ACTORS,
    "both teams": HUNT | {"env.teams": {"predator": "learned", "prey": "learned"}},
    "vdn": HUNT | {"agent.mixer": "vdn", "env.teams": {"prey": "scripted"}},
    "qmix": HUNT | {"agent.mixer": "qmix", "agent.n_step": 2, "agent.prioritized.enabled": True},
    "iqn": {"model.distribution": "iqn", "model.dueling": True, "agent.double": True},
    "heads": {"model.heads": 3, "agent.n_step": 2, "agent.prioritized.enabled": True},
    "gru": GRU,
    "gru with rainbow": GRU | RAINBOW,
    "gru with iqn": GRU | {"model.distribution": "iqn", "agent.munchausen.enabled": True},
    "gru with heads": GRU | {"model.heads": 3, "env.id": "qsweep/DeepSea-v0"},
    "gru without replay": GRU | PQN | {"env.id": "qsweep/CartPoleNoVelocity-v1"},
    "gru for actors": GRU | ACTORS,
    "gru for a team": GRU | HUNT | {"agent.mixer": "qmix", "agent.n_step": 2},
    "expected sarsa": SARSA | {"env.id": "qsweep/RoomMaze-v0"},
    "expected sarsa with rainbow": SARSA | RAINBOW,
    "expected sarsa with iqn": SARSA | GRU | {"model.distribution": "iqn"},
    "expected sarsa for a team": SARSA | HUNT | {"agent.mixer": "vdn"},
    "agents that leave": {"env.id": toy("Relay"), "agent.n_step": 3},
    "factored": TANKS,
    "factored with double": TANKS | RAINBOW | {"model.distribution": "none"},
    "factored with heads": TANKS | GRU | {"model.heads": 3},
    "factored without replay": TANKS | PQN,
    "history": HISTORY,
    "history with rainbow": HISTORY | RAINBOW | {"env.id": "qsweep/RoomMaze-v0"},
    "history without replay": HISTORY | PQN,
    "history for a team": HISTORY | HUNT | {"agent.mixer": "qmix", "agent.n_step": 2},
    "history with ordered parts": HISTORY | ORDERED | TANKS | {"env.action_bins": 9},
    "novelty": NOVELTY | {"env.id": "qsweep/DeepSea-v0"},
    "novelty with gru": NOVELTY | GRU | {"env.id": "FrozenLake-v1"},
    "novelty without replay": NOVELTY | PQN,
    "rows": ROWS,
    "rows with rainbow": ROWS | RAINBOW | HISTORY | NOVELTY,
    "rows with heads": ROWS | {"model.heads": 3, "model.dueling": False},
    "ordered with c51": ORDERED | RAINBOW | {"env.id": toy("Queue")},
}


def short_config(values=None):
    return with_values(Config(), SHORT | (values or {}))


def trainer_of(values, seed=0):
    task = make_task(short_config(values))
    return closing(Trainer(task, seed, logged_episodes(task)))


def train(config, seed=0):
    *_, result = run_job(Job(make_task(config), seed=seed))
    return result


def weights_of(result):
    return safetensors.numpy.load(result.policy)


def bits(result):
    """All that a run came to, in a form that `==` compares exactly."""
    return result.status, result.step, result.curve, result.episodes, result.policy
