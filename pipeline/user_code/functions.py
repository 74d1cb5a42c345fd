"""Calling a user's objective, exploration rule and plugins: checked, and seeded to repeat."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qsweep.errors import QsweepError, UserError, in_users_code
from qsweep.from_env import resolved
from qsweep.models.batches import Batch, Streams, Transition
from qsweep.models.config import BUILT_IN_METRICS, AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.layers import seed_torch
from qsweep.models.learner import Learner, UserParts
from qsweep.models.objectives import with_metrics
from qsweep.models.plugin import HOOKS, Plugin, defines, get_plugin_state

ARGUMENTS = {"agent.objective": 3, "agent.exploration": 4, "agent.plugins": 1}
"""The number of positional arguments that the code under each key is called with."""


def resolve(key: str, name: str, kwargs: Mapping[str, Any], arguments: int = 0) -> Any:
    """Import a user's function or plugin class, and check that it takes its arguments.

    Args:
        key: The key of the params that names it, for messages.
        name: Its import path.
        kwargs: The keyword arguments that it will be called with.
        arguments: The number of its positional arguments, for a key that is not in `ARGUMENTS`.
    """
    try:
        imported = pkgutil.resolve_name(name)
    except Exception as error:
        raise UserError(f"{key}: {name} could not be imported: {in_users_code(error)}") from error
    function = imported
    arguments = arguments or ARGUMENTS[key]
    if key == "agent.plugins":
        if not (isinstance(imported, type) and issubclass(imported, Plugin)):
            raise UserError(f"{key}: {name} must be a subclass of qsweep.Plugin.")
        if not any(defines(imported, hook) for hook in HOOKS):
            raise UserError(f"{key}: {name} has none of the methods {', '.join(HOOKS)}.")
        function = imported.__init__
        arguments += 1  # It also takes `self`.
    try:
        placeholders = [None] * arguments
        inspect.signature(function).bind(*placeholders, **kwargs)
    except TypeError as error:
        place = _place(function)
        given = "its kwargs" if key in ARGUMENTS else "an observation"
        raise UserError(f"{key}: {name}{place} cannot be called with {given}: {error}.") from error
    return imported


def _place(function: Any) -> str:
    """The text ` (file, line N)` for a function, or none if it is qsweep's or has no source."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if not code or getattr(function, "__module__", "").startswith("qsweep."):
        return ""
    return f" ({code.co_filename}, line {code.co_firstlineno})"


class UserFunction:
    """A user's function with its kwargs, which is seeded for each call and named if it fails.

    Args:
        label: What messages call the function.
        stream: The source of the seed that torch gets before each call.
    """

    def __init__(
        self,
        label: str,
        function: Callable[..., Any],
        stream: np.random.Generator,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._label = label
        self._function = function
        self._stream = stream
        self._kwargs = resolved(kwargs or {})
        self._first_state: Any = stream.bit_generator.state
        """The stream's first state, kept until the first call. A resumed run has left it behind."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._is_first_call = (
            self._first_state and self._first_state == self._stream.bit_generator.state
        )
        self._first_state = None
        # A GPU's generator is in no checkpoint, so torch's are seeded anew for each call.
        seed_torch(int(self._stream.random() * 2**53))
        try:
            return self._function(*arguments, **self._kwargs, **keywords)
        except (QsweepError, MemoryError):
            raise
        except Exception as error:
            raise UserError(f"{self._label} failed: {in_users_code(error)}") from error

    def has_drawn(self) -> bool:
        """Whether the call that has just returned drew from torch's generator."""
        unused = torch.Generator().manual_seed(torch.initial_seed())
        return not torch.equal(torch.get_rng_state(), unused.get_state())

    def refusal(self, flaw: str) -> UserError:
        """The error to raise for a flaw of the function, such as `returns NaN or infinity`."""
        return UserError(f"{self._label}{_place(self._function)} {flaw}.")


class UserLoss(UserFunction):
    """An objective, or a plugin's `loss`."""

    rows_per_loss = 1
    """How many rows of a batch share one loss. Under a mixer, a team's agents do."""

    def __call__(self, *arguments: Any, **_: Any) -> tuple[Tensor, dict[str, Any]]:
        result = super().__call__(*arguments)
        if isinstance(result, tuple) and not (len(result) == 2 and isinstance(result[1], dict)):
            raise self.refusal("must return a loss, or a loss and a dict of metrics")
        loss, metrics = with_metrics(result)
        batch = arguments[2]
        rows = len(batch.action) // self.rows_per_loss
        if not isinstance(loss, Tensor) or loss.shape != (rows,):
            raise self.refusal(
                f"must return a tensor of one loss a row, [{rows}], not {_form(loss)}"
            )
        if self._is_first_call:
            self._check_first(loss, metrics)
        if loss.dtype != torch.float32:
            loss = loss.float()
        return loss, metrics

    def _check_first(self, loss: Tensor, metrics: Mapping[str, Any]) -> None:
        # At any later call, a loss that is not finite means that the run has diverged.
        if not loss.isfinite().all():
            raise self.refusal("returns NaN or infinity at its first call")
        for name, value in metrics.items():
            if not re.fullmatch(r"\w+", str(name)) or re.fullmatch(BUILT_IN_METRICS, name):
                raise self.refusal(f"needs another name for its metric {name!r}")
            if not isinstance(value, Tensor | int | float | np.number):
                raise self.refusal(f"must give a tensor or a number as its metric {name!r}")
        if getattr(metrics.get("td_error", loss), "shape", None) != loss.shape:
            raise self.refusal("must give one td_error for each row")
        if not loss.requires_grad and loss.any():
            raise self.refusal("returns a loss with no gradient: it must depend on parameters")


class UserObjective(UserLoss):
    """The function that `agent.objective` names, whose loss must always have a gradient."""

    def __call__(self, *arguments: Any, **_: Any) -> tuple[Tensor, dict[str, Any]]:
        loss, metrics = super().__call__(*arguments)
        if not loss.requires_grad:
            raise self.refusal("returns a loss with no gradient: it must depend on `online`")
        return loss, metrics


class UserExploration(UserFunction):
    """The function that `agent.exploration` names, which must choose an allowed action a row."""

    def __call__(self, *arguments: Any, **_: Any) -> np.ndarray:
        q_values, mask, epsilon, rng = arguments
        allowed = np.ones(q_values.shape, bool) if mask is None else mask
        if not np.isfinite(q_values).all():
            return allowed.argmax(1)  # The run has diverged, which is no fault of this function.
        actions = np.asarray(super().__call__(q_values.copy(), allowed.copy(), epsilon.copy(), rng))
        rows, count = q_values.shape
        if actions.shape != (rows,) or actions.dtype.kind not in "iu":
            returned = f"{actions.dtype} {_form(actions)}"
            raise self.refusal(f"must return one whole number a row, [{rows}], not {returned}")
        if actions.min() < 0 or actions.max() >= count or not allowed[range(rows), actions].all():
            raise self.refusal(f"chose an action that is masked, or not from 0 to {count - 1}")
        return actions.astype(np.int64)


class PluginReward(UserFunction):
    """A plugin's `reward`, which must return one finite number a row."""

    def __call__(self, *arguments: Any, **_: Any) -> np.ndarray:
        # It gets copies, since the collector goes on acting on these arrays.
        step = Transition._make(None if part is None else part.copy() for part in arguments[0])
        bonus = super().__call__(step)
        values = bonus.numpy(force=True) if isinstance(bonus, Tensor) else np.asarray(bonus)
        if values.shape != step.reward.shape or values.dtype.kind not in "biuf":
            rows = len(step.reward)
            raise self.refusal(f"must return one number a row, [{rows}], not {_form(bonus)}")
        if not np.isfinite(values).all():
            raise self.refusal("returns NaN or infinity")
        return values


class PluginBatch(UserFunction):
    """A plugin's `batch`, which must return a batch of the same shapes."""

    def __call__(self, *arguments: Any, **_: Any) -> Batch[Tensor]:
        batch = super().__call__(*arguments)
        if not isinstance(batch, Batch):
            raise self.refusal(f"must return a batch, as batch._replace does, not {_form(batch)}")
        for name, given, returned in zip(Batch._fields, arguments[0], batch, strict=True):
            if _form(returned) != _form(given):
                raise self.refusal(f"must keep batch.{name} {_form(given)}, not {_form(returned)}")
        return batch


def _form(value: Any) -> str:
    """A value's shape as text, or the name of its type if it has no shape."""
    return str(list(value.shape)) if hasattr(value, "shape") else type(value).__name__


CHECKED_HOOKS = {"reward": PluginReward, "batch": PluginBatch, "loss": UserLoss}


def _build_plugin(
    name: str, kwargs: Mapping[str, Any], streams: Streams, learner: Learner
) -> Plugin:
    """Build a plugin, and replace each hook that it defines by a checked and seeded one."""
    plugin_class = resolve("agent.plugins", name, kwargs)
    label = f"agent.plugins: {name}"
    plugin = UserFunction(label, plugin_class, streams("build"), kwargs)(learner)
    for hook in HOOKS:
        if defines(plugin_class, hook):
            wrapper = CHECKED_HOOKS.get(hook, UserFunction)
            setattr(plugin, hook, wrapper(f"{label}.{hook}", getattr(plugin, hook), streams(hook)))
    get_plugin_state(plugin)  # What no checkpoint could hold is refused before any training.
    return plugin


def user_code_of(network: DQN, agent: AgentConfig, streams: Streams) -> UserParts:
    """The checked objective and the builders of plugins that the params add to a learner."""
    objective = None
    if name := agent.objective:
        function = resolve("agent.objective", name, agent.objective_kwargs)
        label = f"agent.objective: {name}"
        objective = UserObjective(label, function, streams("objective"), agent.objective_kwargs)
        if agent.mixer != "independent":
            objective.rows_per_loss = network.architecture.task.agents

    def streams_of(index: int) -> Streams:
        return lambda name: streams(f"plugin {index}/{name}")

    classes = [resolve("agent.plugins", plugin.id, plugin.kwargs) for plugin in agent.plugins]
    builders = [
        partial(_build_plugin, plugin.id, plugin.kwargs, streams_of(index))
        for index, plugin in enumerate(agent.plugins)
    ]
    changes_gradients = bool(objective) or any(
        defines(plugin_class, hook) for plugin_class in classes for hook in ("batch", "loss")
    )
    return UserParts(objective, builders, changes_gradients)


def exploration_of(agent: AgentConfig, streams: Streams) -> UserExploration | None:
    """The checked exploration rule that the params name, if they name one."""
    name = agent.exploration
    if not name:
        return None
    function = resolve("agent.exploration", name, agent.exploration_kwargs)
    label = f"agent.exploration: {name}"
    return UserExploration(label, function, streams("exploration"), agent.exploration_kwargs)
