"""Networks, agents and steps for tests that need no environment."""

import numpy as np
import torch

from qsweep.models.agents import agent_for
from qsweep.models.architecture import Architecture
from qsweep.models.backend import Backend
from qsweep.models.batches import Batch, TaskSpec
from qsweep.models.config import AgentConfig, ModelConfig
from qsweep.models.kernels.kernel_dqn import KernelDQN
from qsweep.models.optimizer import Optimizer
from qsweep.models.schedules import Clock
from qsweep.observation import Observation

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


def random_network(task, backend=KERNELS, mixer="independent", seed=0, **model):
    network = backend.make_network(Architecture(ModelConfig(**PLAIN_MODEL | model), task, mixer))
    return network.initialise(np.random.default_rng(seed))


def table_network(table, backend=KERNELS, mixer="independent", task=None, **model):
    """A network whose outputs for the one-hot observation `i` are `table[i]`."""
    table = np.array(table, np.float32)
    task = TaskSpec((len(table),), "float32", table.shape[1], **task or {})
    weight = table.reshape(len(table), -1).T
    config = ModelConfig(hidden=(), **PLAIN_MODEL | model)
    network = backend.make_network(Architecture(config, task, mixer))
    return network.load_weights({"dense.0.weight": weight, "dense.0.bias": 0 * weight[:, 0]})


def make_agent(network, envs=1, **agent):
    """Each of its random streams starts as `default_rng(0)`."""
    config, named = AgentConfig(**PLAIN_AGENT | agent), {}
    learner = (KERNELS if isinstance(network, KernelDQN) else TORCH).make_learner(network, config)

    def streams(name):
        return named.setdefault(name, np.random.default_rng(0))

    return agent_for(learner, config, envs, streams, config.replay_steps)


def teach(agent, step, before, action, reward, after, terminated=False, done=False, **seen):
    """Give the agent a step of single-agent environments. All but observations is broadcast."""

    def observation(values, when):
        parts = {name: np.array(part) for name, part in seen.get(when, {}).items()}
        return Observation(np.array(values, np.float32), **parts)

    def column(value, kind):
        return np.broadcast_to(value, len(before)).astype(kind)

    agent.observe(
        observation(before, "seen_before"),
        column(action, np.int64),
        column(reward, float),
        column(terminated, bool),
        observation(after, "seen_after"),
        column(done, bool),
    )
    agent.update(Clock(step, 0.0, None))


def as_tensors(batch):
    return Batch._make(None if part is None else torch.as_tensor(part) for part in batch)


def leaves(network):
    weights = network.weights()
    return {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}


def gradients_of(network, scalar):
    """By name, the gradients of what `scalar()` computes, after a learner has set them up."""
    Optimizer(network, AgentConfig())  # It gives the parameters their gradients' memory.
    scalar().backward()
    return {name: parameter.grad.clone() for name, parameter in network.named_parameters()}
