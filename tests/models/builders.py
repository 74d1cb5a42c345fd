"""Networks, learners and steps for tests that need no environment."""

import numpy as np
import torch

from qsweep.models.learners.online import OnlineLearner
from qsweep.models.learners.replay import ReplayLearner
from qsweep.models.networks.q_network import Architecture
from qsweep.models.settings import AgentSettings, ModelSettings
from qsweep.models.task import Clock, Sight, Task


def random_network(task, members=1, mixer="independent", seed=0, device="cpu", **model):
    architecture = Architecture(ModelSettings(**model), task, mixer)
    streams = [np.random.default_rng([seed, member]) for member in range(members)]
    return architecture.build([architecture.initial_weights(one) for one in streams], device)


def table_network(table, mixer="independent", task=None, **model):
    """A network whose outputs for the one-hot observation `i` are `table[i]`."""
    table = np.array(table, np.float32)
    task = Task((len(table),), "float32", table.shape[1], **task or {})
    weight = table.reshape(len(table), -1).T
    architecture = Architecture(ModelSettings(hidden=(), **model), task, mixer)
    return architecture.build([{"dense.0.weight": weight, "dense.0.bias": 0 * weight[:, 0]}])


def member_stream(member):
    """What every named stream of `make_learner`'s member starts as."""
    return np.random.default_rng(member)


def make_learner(network, envs=1, each=({},), **agent):
    members = [AgentSettings(**agent | own) for own in each]
    named = {}

    def streams(name):
        return named.setdefault(name, [member_stream(index) for index in range(len(members))])

    if members[0].learner == "online":
        return OnlineLearner(network, members, envs, streams)
    return ReplayLearner(network, members, envs, streams, members[0].replay_steps)


def teach(learner, step, before, action, reward, after, terminated=False, ended=False, **sights):
    """Give one member a step. Observations are [env, agent, ...]; the rest is broadcast."""
    shape = (1, *np.shape(before)[:2])

    def sight(observation, when):
        parts = {name: np.array(part)[None] for name, part in sights.get(when, {}).items()}
        return Sight(np.array(observation, np.float32)[None], **parts)

    learner.learn(
        sight(before, "seen_before"),
        np.broadcast_to(action, shape),
        np.broadcast_to(reward, shape).astype(float),
        np.broadcast_to(terminated, shape),
        sight(after, "seen_after"),
        np.broadcast_to(ended, shape[:2]),
        Clock(step, [0.0], None),
    )


def blank_gradients(network):
    layout = network.architecture.layout
    return layout.views(layout.zeros(len(network.rows), network.rows.device))


def leaves(network, member=0):
    weights = network.weights(member)
    return {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
