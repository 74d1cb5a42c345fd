"""The batched learner against a DQN written with nothing but torch.nn and torch.optim."""

import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from qsweep.models.settings import AgentSettings
from qsweep.models.task import Clock, Sight, Task
from tests.models.builders import make_learner, member_stream, random_network

FEATURES, ACTIONS, ENVS, UPDATES_A_STEP = 4, 3, 4, 3
MEMBERS = [
    {"gamma": 0.9, "learning_rate": 0.01},
    {"gamma": 0.5, "learning_rate": 0.01},
    {"gamma": 0.99, "learning_rate": 0.003},
]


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
    def __init__(self, online, settings, stream):
        self.online, self.settings, self.stream = online, settings, stream
        self.target = online if settings.target == "none" else copy.deepcopy(online)
        optimizer = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.SGD
        self.optimizer = optimizer(online.parameters(), settings.learning_rate)
        self.memory, self.losses = [], []

    def update(self):
        settings, batch = self.settings, self.memory[-self.settings.replay_steps :]
        if len(batch) >= settings.batch_size:
            batch = [batch[int(u * len(batch))] for u in self.stream.random(settings.batch_size)]
        before, action, reward, done, after, mask = (
            torch.tensor(np.array(column)) for column in zip(*batch, strict=True)
        )
        rows = range(len(batch))
        with torch.no_grad():
            chooser = self.online if settings.double else self.target
            best = torch.where(mask, chooser(after), -1e30).argmax(1)
            wanted = reward + settings.gamma * ~done * self.target(after)[rows, best]
        criterion = nn.MSELoss() if settings.loss == "mse" else nn.HuberLoss()
        loss = criterion(self.online(before)[rows, action], wanted)
        self.optimizer.zero_grad()
        loss.backward()
        if settings.max_grad_norm:
            nn.utils.clip_grad_norm_(self.online.parameters(), settings.max_grad_norm)
        self.optimizer.step()
        self.losses.append(loss.item())
        if settings.target == "hard" and len(self.losses) % settings.target_every_updates == 0:
            self.target.load_state_dict(self.online.state_dict())
        if settings.target == "soft":
            for slow, fast in zip(self.target.parameters(), self.online.parameters(), strict=True):
                slow.data = (1 - settings.target_tau) * slow.data + settings.target_tau * fast.data


@pytest.mark.parametrize(
    ("model", "agent"),
    [
        ({}, {"loss": "mse"}),
        ({}, {"loss": "huber"}),
        ({}, {"optimizer": "sgd", "loss": "mse", "target": "none"}),
        ({}, {"optimizer": "sgd", "max_grad_norm": 0.5}),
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
def test_each_member_learns_as_a_plain_dqn_would(model, agent):
    model = {"hidden": (16, 32)} | model
    agent = {
        "batch_size": 16,
        "warmup_steps": 0,
        "replay_steps": 24,
        "updates_per_step": UPDATES_A_STEP / ENVS,
        "target_every_updates": 5,
        "max_grad_norm": None,
    } | agent
    task = Task((FEATURES,), "float32", ACTIONS, masked=True)
    network = random_network(task, len(MEMBERS), **model)
    learner = make_learner(network, ENVS, MEMBERS, **agent)
    plain = [
        PlainDQN(
            Network(network.weights(index), **model),
            AgentSettings(**agent | own),
            member_stream(index),
        )
        for index, own in enumerate(MEMBERS)
    ]
    luck, shape = np.random.default_rng(0), (len(MEMBERS), ENVS, 1)
    for step in range(1, 10):
        before, after = luck.standard_normal((2, *shape, FEATURES), np.float32)
        action = luck.integers(ACTIONS, size=shape)
        reward = 2 * luck.standard_normal(shape, np.float32)
        done = luck.random(shape) < 0.3
        mask = luck.permuted(np.broadcast_to([True, True, False], (*shape, ACTIONS)), axis=3)
        clock = Clock(step * ENVS, [0.0] * len(MEMBERS), None)
        learner.learn(
            Sight(before, mask), action, reward, done, Sight(after, mask), done[..., 0], clock
        )
        for index, dqn in enumerate(plain):
            columns = (before, action, reward, done, after, mask)
            dqn.memory += zip(*(column[index, :, 0] for column in columns), strict=True)
            for _ in range(UPDATES_A_STEP):
                dqn.update()

    for index, dqn in enumerate(plain):
        assert learner.updates[index] == len(dqn.losses)
        assert learner.loss_sum[index] == pytest.approx(sum(dqn.losses), rel=1e-4)
        ours = network.weights(index).values()
        for found, expected in zip(ours, dqn.online.parameters(), strict=True):
            np.testing.assert_allclose(found, expected.detach(), atol=1e-4)
