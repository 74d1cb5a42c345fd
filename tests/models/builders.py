"""Networks, agents and steps for tests that need no environment."""

from collections import defaultdict

import numpy as np
import torch

from qsweep.models.agents import agent_for
from qsweep.models.architecture import Architecture
from qsweep.models.backend import Backend
from qsweep.models.batches import Batch, TaskSpec, Transition
from qsweep.models.config import AgentConfig, ModelConfig
from qsweep.models.kernels.kernel_dqn import KernelDQN
from qsweep.models.learner import UserParts
from qsweep.models.schedules import Clock

KERNELS, TORCH = Backend(), Backend(False, False)
# Hand-worked values are those of the textbook DQN, with each extension switched on by its test.
PLAIN_MODEL = {"layer_norm": False, "dueling": False}
PLAIN_AGENT = {
    "n_step": 1,
    "loss": "huber",
    "learning_rate_decay": "none",
    "updates_per_step": 0.25,
    "max_grad_norm": 10,
    "reward_scale": 1,
}


def random_network(task, backend=KERNELS, seed=0, scales_rewards=False, **model):
    config = ModelConfig(**PLAIN_MODEL | model)
    network = backend.make_network(Architecture(config, task, scales_rewards))
    return network.initialise(np.random.default_rng(seed))


def table_network(table, backend=KERNELS, task=None, **model):
    """A network whose outputs for the one-hot observation `i` are `table[i]`."""
    table = np.array(table, np.float32)
    task = TaskSpec((len(table),), "float32", table.shape[1], **task or {})
    weight = table.reshape(len(table), -1).T
    config = ModelConfig(hidden=(), **PLAIN_MODEL | model)
    network = backend.make_network(Architecture(config, task))
    return network.load_weights({"dense.0.weight": weight, "dense.0.bias": 0 * weight[:, 0]})


def zero_streams():
    """Each of these random streams starts as `default_rng(0)`."""
    return defaultdict(lambda: np.random.default_rng(0)).__getitem__


def make_learner(network, config, backend=None, **user_code):
    backend = backend or (KERNELS if isinstance(network, KernelDQN) else TORCH)
    learner = backend.make_learner(network, config, zero_streams(), UserParts(**user_code))
    learner.start_from({}, np.random.default_rng(0))
    return learner


def make_agent(network, envs=1, **agent):
    config = AgentConfig(**PLAIN_AGENT | agent)
    return agent_for(
        make_learner(network, config), config, envs, zero_streams(), config.replay_steps
    )


def teach(agent, step, before, action, reward, after, terminated=False, done=False, **more):
    """Give the agent a step of single-agent environments. All but observations is broadcast."""

    def column(value, kind):
        return np.broadcast_to(value, len(before)).astype(kind)

    clock, bootstrap = Clock(step, more.pop("progress", 0.0), None), 1 - column(terminated, np.int8)
    transition = Transition(
        *(np.array(before, np.float32), column(action, np.int64), column(reward, float)),
        *(bootstrap, np.array(after, np.float32), column(done, bool)),
        **{name: np.array(part) for name, part in more.items()},
    )
    agent.observe(transition, clock)
    agent.update(clock)
    agent.update_target_if_due(clock)


def as_tensors(batch):
    return Batch._make(None if part is None else torch.as_tensor(part) for part in batch)


def leaves(network):
    weights = network.weights()
    return {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}


def gradients_of(network, scalar):
    """By name, the gradients of what `scalar()` computes."""
    scalar().backward()
    return {name: parameter.grad.clone() for name, parameter in network.named_parameters()}
