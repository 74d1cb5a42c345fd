"""The agent against a DQN written with nothing but torch.nn and torch.optim."""

import copy
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from qsweep.models.batches import TaskSpec
from qsweep.models.config import AgentConfig
from tests.models.builders import PLAIN_AGENT, make_agent, random_network, teach

FEATURES, ACTIONS, ENVS, UPDATES_A_STEP = 4, 3, 4, 3


class Network(nn.Module):
    def __init__(self, weights, hidden, layer_norm=False, dueling=False):
        super().__init__()
        self.dueling, self.layers = dueling, nn.Sequential()
        for index, shape in enumerate(pairwise([FEATURES, *hidden, ACTIONS + dueling])):
            linear = nn.Linear(*shape)
            linear.load_state_dict(
                {key: torch.tensor(weights[f"dense.{index}.{key}"]) for key in ("weight", "bias")}
            )
            self.layers.append(linear)
            if index < len(hidden):
                if layer_norm:
                    self.layers.append(nn.LayerNorm(shape[1], elementwise_affine=False))
                self.layers.append(nn.ReLU())

    def forward(self, observations):
        out = self.layers(observations)
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdim=True) if self.dueling else out


class PlainDQN:
    def __init__(self, online, config, stream):
        self.online, self.config, self.stream = online, config, stream
        self.target = online if config.target == "none" else copy.deepcopy(online)
        adamw = partial(torch.optim.AdamW, weight_decay=config.weight_decay)
        optimizer = {"adam": torch.optim.Adam, "adamw": adamw, "sgd": torch.optim.SGD}[
            config.optimizer
        ]
        self.optimizer = optimizer(online.parameters(), config.learning_rate)
        self.memory, self.losses = [], []

    def update(self):
        config, batch = self.config, self.memory[-self.config.replay_steps :]
        if len(batch) >= config.batch_size:
            batch = [batch[int(u * len(batch))] for u in self.stream.random(config.batch_size)]
        before, action, reward, done, after, mask = (
            torch.tensor(np.array(column)) for column in zip(*batch, strict=True)
        )
        rows = range(len(batch))
        with torch.no_grad():
            chooser = self.online if config.double else self.target
            best = torch.where(mask, chooser(after), -1e30).argmax(1)
            wanted = reward + config.gamma * ~done * self.target(after)[rows, best]
        criterion = nn.MSELoss() if config.loss == "mse" else nn.HuberLoss()
        loss = criterion(self.online(before)[rows, action], wanted)
        self.optimizer.zero_grad()
        loss.backward()
        if config.max_grad_norm:
            nn.utils.clip_grad_norm_(self.online.parameters(), config.max_grad_norm)
        self.optimizer.step()
        self.losses.append(loss.item())
        if config.target == "hard" and len(self.losses) % config.target_every_updates == 0:
            self.target.load_state_dict(self.online.state_dict())
        if config.target == "soft":
            for slow, fast in zip(self.target.parameters(), self.online.parameters(), strict=True):
                slow.data = (1 - config.target_tau) * slow.data + config.target_tau * fast.data


@pytest.mark.parametrize(
    ("model", "agent"),
    [
        ({}, {"loss": "mse"}),
        ({}, {"loss": "huber"}),
        ({}, {"optimizer": "sgd", "loss": "mse", "target": "none"}),
        ({}, {"optimizer": "sgd", "max_grad_norm": 0.5}),
        ({}, {"optimizer": "adamw", "weight_decay": 2}),
        ({}, {"double": True}),
        ({}, {"target": "soft", "target_tau": 0.2}),
        ({"hidden": ()}, {}),
        ({"layer_norm": True}, {}),
        ({"dueling": True}, {"optimizer": "sgd"}),
        (
            {"hidden": (7, 20), "layer_norm": True, "dueling": True},
            {"double": True, "max_grad_norm": 0.5, "batch_size": 5},
        ),
    ],
    ids=str,
)
def test_it_learns_as_a_plain_dqn_would(model, agent, backend):
    model = {"hidden": (16, 32)} | model
    agent = {
        "gamma": 0.9,
        "learning_rate": 0.01,
        "batch_size": 16,
        "warmup_steps": 0,
        "replay_steps": 24,
        "updates_per_step": UPDATES_A_STEP / ENVS,
        "target_every_updates": 5,
        "max_grad_norm": None,
    } | agent
    task = TaskSpec((FEATURES,), "float32", ACTIONS, masked=True)
    network = random_network(task, backend, **model)
    ours = make_agent(network, ENVS, **agent)
    module = Network(network.weights(), **model)
    plain = PlainDQN(module, AgentConfig(**PLAIN_AGENT | agent), np.random.default_rng(0))
    generator = np.random.default_rng(0)
    for step in range(1, 10):
        before, after = generator.standard_normal((2, ENVS, FEATURES), np.float32)
        action = generator.integers(ACTIONS, size=ENVS)
        reward = 2 * generator.standard_normal(ENVS, np.float32)
        done = generator.random(ENVS) < 0.3
        mask = generator.permuted(np.tile([True, True, False], (ENVS, 1)), axis=1)
        masks = {"mask": mask, "next_mask": mask}
        teach(ours, step * ENVS, before, action, reward, after, done, done, **masks)
        plain.memory += zip(before, action, reward, done, after, mask, strict=True)
        for _ in range(UPDATES_A_STEP):
            plain.update()

    assert ours.learner.updates == len(plain.losses)
    assert ours.learner.loss_sum == pytest.approx(sum(plain.losses), rel=1e-4)
    for found, expected in zip(network.weights().values(), module.parameters(), strict=True):
        np.testing.assert_allclose(found, expected.detach(), atol=1e-4)
