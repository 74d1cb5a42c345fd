"""The learner, which turns batches into gradient updates and keeps the target network."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.compiler import kernel
from qsweep.models import schedules
from qsweep.models.batches import Batch, History, Streams, Weights
from qsweep.models.config import BUILT_IN_METRICS, AgentConfig
from qsweep.models.dqn import DQN, load_weights, weights_of
from qsweep.models.heads import CategoricalHead
from qsweep.models.layers import initialise
from qsweep.models.objectives import Objective, Partial, WithTarget, with_metrics
from qsweep.models.objectives.losses import conservative_penalty
from qsweep.models.optimizer import Optimizer, flatten
from qsweep.models.plugin import ParameterGuard, Plugin, defines, get_plugin_state, set_plugin_state
from qsweep.models.probes import probe
from qsweep.models.schedules import Clock

BUILT_IN_OBJECTIVE: ContextVar[Partial] = ContextVar("built_in_objective")
"""The objective that the params describe, set during an update for a user's code to build on."""


class UserParts(NamedTuple):
    """What a user's params add to a learner."""

    objective: Objective | None = None
    plugins: Sequence[Callable[["Learner"], Plugin]] = ()
    """The functions that each build a plugin for a learner."""
    changes_gradients: bool = False
    """Whether there is an objective, or a plugin with a `batch` or a `loss`."""


class Learner:
    """Trains `online`, any modules of the objective, and the plugins, with one optimiser."""

    gradients_by = "autograd"

    def __init__(
        self,
        online: DQN,
        target: DQN,
        objective: Partial,
        make_optimizer: Callable[[Mapping[str, nn.Parameter], AgentConfig], Optimizer],
        config: AgentConfig,
        streams: Streams,
        user_code: UserParts,
    ) -> None:
        """Set up the optimiser and the target's parameters, and build the plugins.

        Args:
            online: The network to train.
            target: The target network. It may be `online` itself, if nothing needs a separate one.
            objective: The built-in objective that the params describe.
            make_optimizer: Builds an optimiser for parameters by name.
            config: The `agent` params.
            streams: The run's random streams.
            user_code: The user's plugins, and any objective that replaces the built-in one.
        """
        self.online = online
        self.target = target
        self._config = config
        self._streams = streams
        self._built_in = objective
        self._objective = user_code.objective or objective
        self.rows_per_loss = 1 if config.mixer == "independent" else online.architecture.task.agents
        """How many rows share one loss: all of a team's with a mixer, and otherwise one."""
        self.step = 0
        """How many environment steps the learner has been told of."""
        self.updates = 0
        """How many updates the learner has made."""
        self.loss_sum = 0.0
        """The sum of all updates' mean losses. It stops being finite when one of them does."""
        self.conservative_weight = 0.0
        """The weight of CQL's penalty, which is added to the objective in offline updates."""
        self._metric_sums: dict[str, tuple[float, int]] = {}
        self._follows_range = online.smoothing is not None or isinstance(
            online.head, CategoricalHead
        )
        """Whether the network depends on the range of the rewards, and not only on their factor."""

        pairs = {
            name: option
            for name, option in objective.options.items()
            if isinstance(option, WithTarget)
        }
        self._modules = nn.ModuleDict({name: pair.online for name, pair in pairs.items()})
        self._target_modules = nn.ModuleDict({name: pair.target for name, pair in pairs.items()})
        self._modules.to(online.device)
        self._target_modules.to(online.device).requires_grad_(False)
        self._policy_names = list(self._weights())
        # These are the parameters that have a counterpart in the target.
        followed = _trainable(online) | _trainable(self._modules)

        self.optimizer: Optimizer = make_optimizer(followed, config)
        online.use_flat_params(self.optimizer.flat_params)
        self.plugins = [build(self).to(online.device) for build in user_code.plugins]
        self._after_update = [
            plugin.after_update for plugin in self.plugins if defines(plugin, "after_update")
        ]
        added = self._added_by_plugins(followed)
        if added:
            # What plugins bring comes last, so the target's parameters lie as the first ones do.
            self.optimizer = make_optimizer(followed | added, config)
            online.use_flat_params(self.optimizer.flat_params)

        targets = dict(self._target_modules.named_parameters())
        if target is not online:
            targets |= target.named_parameters()
            self._target_params = flatten([targets[name] for name in followed])
            target.use_flat_params(self._target_params)
        else:
            assert not targets, "An objective's modules need a separate target."
        self._guard = ParameterGuard(online, target, self.plugins) if self.plugins else None

    def _added_by_plugins(self, followed: Mapping[str, nn.Parameter]) -> dict[str, nn.Parameter]:
        """The trainable parameters that plugins hold, or that they have put into the network."""
        modules = nn.ModuleDict({"online": self.online, "plugins": nn.ModuleList(self.plugins)})
        known = set(followed.values())
        return {name: param for name, param in _trainable(modules).items() if param not in known}

    @property
    def rng(self) -> np.random.Generator:
        """The plugins' random stream."""
        return self._streams("plugins")

    def reset(self, module: nn.Module) -> None:
        """Draw new weights for the module, and clear the optimiser's moments for them."""
        if not list(module.parameters()):
            raise ValueError(f"this {type(module).__name__} has no weights to reset")
        initialise(module, self._streams("reset"), self.online.architecture.config)
        self.optimizer.clear_moments(module.parameters())

    def log(self, name: str, value: Any) -> None:
        """Record a number, or an array's mean, for `take_metrics` to average."""
        if name not in self._metric_sums:
            is_one_word = re.fullmatch(r"\w+", str(name))
            if not is_one_word or re.fullmatch(BUILT_IN_METRICS, name):
                raise ValueError(f"a metric needs another name than {name!r}")
        values = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        total, count = self._metric_sums.get(name, (0.0, 0))
        self._metric_sums[name] = total + float(values.mean(dtype=np.float64)), count + 1

    def take_metrics(self) -> dict[str, float]:
        """The mean of each logged metric, since this was last called."""
        if self._guard:
            self._guard.check()
        sums = self._metric_sums
        self._metric_sums = {}
        return {name: total / count for name, (total, count) in sorted(sums.items())}

    def update(self, batch: Batch[np.ndarray], count: int, clock: Clock) -> np.ndarray:
        """Make `count` updates, each on its share of the batch, and return every row's error.

        A hard copy of the target may fall due only with the last of them.
        """
        config = self._config
        learning_rate = schedules.learning_rate(self._config, clock)
        minibatches, errors = self._prepare(batch, count)
        # The first update after each row of the curves is the one that is measured.
        is_probed = "grad_norm" not in self._metric_sums
        if is_probed:
            metrics = probe(self.online, batch)
            self._metric_sums |= {name: (value, 1) for name, value in metrics.items()}
            self.optimizer.norm[0] = np.nan  # This asks the next step for its gradient's norm.
        target_follows_each_update = config.target != "hard" and self.target is not self.online
        # The updates are made in one call unless something has to happen between them.
        stride = 1 if target_follows_each_update or self._after_update else count
        for first in range(0, count, stride):
            if self._guard:
                self._guard.take_back()
                self.optimizer.zero_grad()
            self._descend(minibatches, first, first + stride, learning_rate, errors)
            for after_update in self._after_update:
                after_update(self)
            if self._guard:
                self._guard.take_back()
            if target_follows_each_update or not self.updates_until_copy():
                self.update_target()
        if is_probed:
            self._metric_sums["grad_norm"] = self.optimizer.norm.item(), 1
        return errors

    def updates_until_copy(self) -> float:
        """How many updates remain in this period of the target's hard copies, or 0 at its end."""
        config = self._config
        if config.target != "hard" or config.target_every_steps:
            return np.inf
        return -self.updates % config.target_every_updates

    def update_target(self) -> None:
        """Move a soft target towards the online parameters, or copy them to any other."""
        target = self._target_params
        online = self.optimizer.flat_params[: len(target)]
        if self._config.target == "soft":
            target += (online - target) * self._config.target_tau
        else:
            target.copy_(online)

    def _prepare(self, batch: Batch[np.ndarray], count: int) -> tuple[Any, np.ndarray]:
        """Split the batch into what `_descend` takes.

        Returns each update's batch with its loss weights, and an array for the errors.
        """
        loss_count = len(batch.action) // self.rows_per_loss
        device = self.optimizer.flat_params.device
        even = _even_weights(loss_count // count, device)
        weights: Sequence[Tensor] = [even] * count
        if batch.weight is not None:
            by_loss = batch.weight.repeat(loss_count // len(batch.weight))
            weights = [even * share for share in _split(by_loss, count, device)]
        absent = [None] * count
        columns = [absent if column is None else _split(column, count, device) for column in batch]
        minibatches = list(zip(map(Batch, *columns), weights, strict=True))
        return minibatches, np.empty(loss_count, np.float32)

    def _descend(
        self, minibatches: Any, first: int, stop: int, learning_rate: float, errors: np.ndarray
    ) -> None:
        """Take a gradient step on each of these minibatches."""
        BUILT_IN_OBJECTIVE.set(self._built_in)
        size = len(errors) // len(minibatches)
        for index in range(first, stop):
            batch, weights = minibatches[index]
            with self.online.learning():
                loss, error = self._losses(batch)
                torch.autograd.backward(loss, weights)
            self.updates += 1
            self.optimizer.step(learning_rate, self.updates)
            share = slice(index * size, (index + 1) * size)
            errors[share] = error.numpy(force=True)
            losses = errors[share] if error is loss else loss.numpy(force=True)
            self.loss_sum += _mean(losses)

    def _losses(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        """Each row's loss, and the error that prioritised replay ranks it by."""
        for plugin in self.plugins:
            if defines(plugin, "batch"):
                batch = plugin.batch(batch)
        loss, metrics = with_metrics(self._objective(self.online, self.target, batch))
        error = metrics.get("td_error", loss)
        if self.conservative_weight:
            loss = loss + self.conservative_weight * conservative_penalty(self.online, batch)
        for plugin in self.plugins:
            if defines(plugin, "loss"):
                term, plugin_metrics = with_metrics(plugin.loss(self.online, self.target, batch))
                loss = loss + self._per_loss(term, batch)
                metrics = metrics | plugin_metrics
        for name in metrics.keys() - {"td_error"}:
            self.log(name, metrics[name])
        if batch.alive is not None and self._config.mixer == "independent":
            return loss * batch.alive, error * batch.alive
        return loss, error

    def _per_loss(self, term: Tensor, batch: Batch[Tensor]) -> Tensor:
        """A plugin's term for each loss. A team has one loss a step, over its living agents."""
        if self._config.mixer == "independent":
            return term
        living = term if batch.alive is None else term * batch.alive
        return living.view(-1, self.rows_per_loss).sum(1)

    def rescale(self, ratio: float) -> None:
        """Follow the rewards' scale, which was multiplied by `ratio` or whose range has widened."""
        if ratio == 1 and not self._follows_range:
            return
        self.online.scaling.fit_smoothing_gain()
        for network in {self.online, self.target}:
            network.rescale(ratio)

    def start_from(self, weights: Weights, generator: np.random.Generator) -> None:
        """Give the objective's modules their weights from a policy file, or else new ones."""
        initialise(self._modules, generator, self.online.architecture.config)
        drawn = weights_of(self._modules)
        if all(np.shape(weights.get(name, 0)) == array.shape for name, array in drawn.items()):
            load_weights(self._modules, weights)
        load_weights(self._target_modules, weights_of(self._modules))

    def _weights(self) -> Weights:
        return self.online.weights() | weights_of(self._modules)

    def policy_weights(self) -> Weights:
        """The weights without what plugins added. A warm start needs the objective's modules."""
        weights = self._weights()
        return {name: weights[name] for name in self._policy_names}

    def get_state(self) -> dict[str, Any]:
        """Everything that a checkpoint needs to continue learning."""
        if self._guard:
            self._guard.check()
        target = self.target.weights() | weights_of(self._target_modules)
        return {
            "online": self._weights(),
            "target": None if self.target is self.online else target,
            "optimizer": self.optimizer.get_state(),
            "plugins": list(map(get_plugin_state, self.plugins)),
            "updates": self.updates,
            "loss_sum": self.loss_sum,
            "metric_sums": self._metric_sums,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        for plugin, saved in zip(self.plugins, state["plugins"], strict=True):
            set_plugin_state(plugin, saved)
        online = state["online"]
        target = state["target"] or state["online"]
        load_weights(self._modules, online)
        load_weights(self._target_modules, target)
        self.online.load_weights(online)
        self.target.load_weights(target)
        self.optimizer.set_state(state["optimizer"])
        self.updates = state["updates"]
        self.loss_sum = state["loss_sum"]
        self._metric_sums = dict(state["metric_sums"])


@lru_cache(maxsize=16)
def _even_weights(size: int, device: torch.device) -> Tensor:
    """The gradient of the mean of this many losses."""
    return torch.from_numpy(np.full(size, np.float32(1) / np.float32(size))).to(device)


@kernel
def _mean(losses: np.ndarray) -> float:
    """The mean, summed in the same order on every CPU, which PyTorch's is not."""
    total = 0.0
    for loss in losses:
        total += loss
    return total / len(losses)


def _trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: param for name, param in module.named_parameters() if param.requires_grad}


def _split(
    column: np.ndarray | History[np.ndarray], count: int, device: torch.device
) -> Sequence[Any]:
    """One column of a batch, as a tensor for each of `count` updates."""
    if isinstance(column, History):
        assert count == 1, "Rows share their tracks, so a history cannot be split."
        fields = (
            torch.from_numpy(field).to(device) if isinstance(field, np.ndarray) else field
            for field in column
        )
        return [History._make(fields)]
    shares = list(map(torch.from_numpy, column.reshape(count, -1, *column.shape[1:])))
    return shares if device.type == "cpu" else [share.to(device) for share in shares]
