"""Objectives: which loss the params ask for, with its options.

`agent.algorithm` names a module of this package, whose `make_objective(architecture, agent, ops)`
returns a `Partial` of one of the losses.
"""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from qsweep.models.architecture import Architecture
from qsweep.models.batches import Batch
from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.operations import Operations

Losses = Tensor | tuple[Tensor, dict[str, Any]]
"""One loss for each row, alone or with metrics by name. Prioritised replay ranks rows by the metric
`td_error` where there is one, and otherwise by the loss."""
Objective = Callable[[DQN, DQN, Batch[Tensor]], Losses]
"""Takes the online network, the target network and a batch."""


class Partial:
    """A function with its keyword options. Unlike `functools.partial`, it compares by value."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function = function
        self.options = options

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments, **self.options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Partial) and vars(self) == vars(other)


class WithTarget(NamedTuple):
    """An option that is a module. The learner trains and saves it, and updates its target."""

    online: nn.Module
    target: nn.Module


def make_objective(architecture: Architecture, agent: AgentConfig, ops: Operations) -> Partial:
    """Build the objective that the params describe, from the module of `agent.algorithm`."""
    algorithm = importlib.import_module(f"{__name__}.{agent.algorithm}")
    return algorithm.make_objective(architecture, agent, ops)


def with_metrics(losses: Losses) -> tuple[Tensor, dict[str, Any]]:
    """The losses and their metrics, which are empty if the objective gave none."""
    return losses if isinstance(losses, tuple) else (losses, {})
