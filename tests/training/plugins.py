"""Plugins as a researcher might write them, right or wrong."""

import copy
import io
from collections import defaultdict, deque

import numpy as np
import torch
from torch import nn

import qsweep


def plugin(name, **kwargs):
    return {"agent.plugins": [{"id": f"{__name__}:{name}", "kwargs": kwargs}]}


class Pays(qsweep.Plugin):
    def __init__(self, learner, amount):
        super().__init__()
        self.amount = amount

    def reward(self, transition):
        transition.observation[:] = 0  # It must not reach the replay.
        return np.full(len(transition.reward), self.amount)


class Doubles(qsweep.Plugin):
    def batch(self, batch):
        return batch._replace(reward=2 * batch.reward)


class KeepsEverything(qsweep.Plugin):
    """Its bonus depends on every kind of state, and it trains a predictor by itself."""

    def __init__(self, learner):
        learner.online.extra = nn.Linear(learner.online.last_hidden_size, 1)
        self.average = copy.deepcopy(learner.online).requires_grad_(False)
        self.predictor = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())
        self.optimizer = torch.optim.Adam(self.predictor.parameters())
        self.register_buffer("grown", torch.zeros(0))
        self.recent, self.seen = deque(maxlen=3), defaultdict(set)
        self.steps, self.by_action = [], defaultdict(lambda: defaultdict(lambda: deque(maxlen=2)))
        self.total, self.last, self.luck = np.float32(0), None, np.random.default_rng(0)

    def reward(self, transition):
        error = self.predictor(torch.from_numpy(transition.observation)).square().mean()
        self.optimizer.zero_grad()
        error.backward()
        self.optimizer.step()
        self.grown = torch.cat([self.grown, error.detach()[None]])
        self.recent.append(self.luck.random() + self.learner.rng.random())
        self.seen[int(transition.action[0])].add(("step", self.learner.step))
        self.steps = [*self.steps[-1:], transition]
        latest = self.by_action[int(self.steps[0].action[0])][self.learner.step % 3]
        latest.append(1)
        self.total += np.float32(len(latest))
        before, self.last = self.last, transition.observation[:, 0]
        self.total += np.float32(sum(self.recent) + len(self.seen[0]) + self.grown.sum().item())
        return self.total / 1000 + (self.last if before is None else before)

    def loss(self, online, target, batch):
        guess = online.extra(online.last_hidden(batch.observation))[:, 0]
        return (guess - self.average(batch.observation)[:, 0]).square()

    @torch.no_grad()
    def after_update(self, learner):
        for slow, fast in zip(self.average.parameters(), learner.online.parameters(), strict=True):
            slow.lerp_(fast, 0.5)
        if learner.updates % 7 == 0:
            learner.reset(self.predictor)


class Shrinks(qsweep.Plugin):
    def __init__(self, learner, in_place):
        self.in_place, self.batch = in_place, 32

    def after_update(self, learner):
        for weights in learner.online.parameters():
            weights.data = weights.data.mul_(0.99) if self.in_place else 0.99 * weights.data


class Normaliser:
    def __call__(self, values): ...


class Flawed(qsweep.Plugin):
    def __init__(self, learner, flaw):
        self.flaw, self.file = flaw, io.StringIO() if flaw == "state" else None
        self.normalise = Normaliser() if flaw == "callable" else np.tanh
        assert flaw != "init"
        if flaw == "hook":
            learner.online.dense_layers[0].register_forward_hook(print)
        learner.online.dense_layers[0].requires_grad_(flaw != "frozen")

    def reward(self, transition):
        return 1 if self.flaw == "reward" else transition.reward * np.nan ** (self.flaw == "nan")

    def batch(self, batch):
        return batch._replace(reward=batch.reward[:1]) if self.flaw == "batch" else batch

    def loss(self, online, target, batch):
        loss = online(batch.observation)[:, 0]
        return {"mean": loss.mean(), "detached": loss.detach()}.get(self.flaw, loss)

    def after_update(self, learner):
        self.log("loss" if self.flaw == "name" else "fine", 1)
        if self.flaw == "late":
            self.head = nn.Linear(1, 1)
        if self.flaw == "empty":
            learner.reset(learner.online.head)


class Misspelt(qsweep.Plugin):
    def after_updates(self, learner): ...
