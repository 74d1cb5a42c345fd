"""Mixers: one value for a team, rising with each agent's own Q-value."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from qsweep.models.networks.dense import DensePlan, DenseStack, Tape
from qsweep.models.task import Task

MIXING_WIDTH = 32
HYPERNETWORK_WIDTH = 64


def hypernetwork_plan(task: Task) -> DensePlan:
    outputs = (task.agents + 2) * MIXING_WIDTH + 1
    return DensePlan("mixer", (task.state_size, HYPERNETWORK_WIDTH, outputs))


class SumMixer:
    """VDN (Sunehag et al. 2018)."""

    def forward(self, values: Tensor, state: Tensor | None, tape: Tape | None = None) -> Tensor:
        """[member, row, agent] values to [member, row]."""
        return values.sum(2)

    def backward(self, tape: Tape, slope: Tensor, gradients: Mapping[str, Tensor]) -> Tensor:
        """Write the mixer's own gradients, and return the values' (or what broadcasts to them)."""
        return slope.unsqueeze(2)


class MonotonicMixer:
    """QMIX (Rashid et al. 2018), with one hypernetwork for all the mixing weights."""

    def __init__(self, task: Task, weights: Mapping[str, Tensor]) -> None:
        self._hypernetwork = DenseStack(hypernetwork_plan(task), weights)
        self._sizes = [task.agents * MIXING_WIDTH, MIXING_WIDTH, MIXING_WIDTH, 1]

    def forward(self, values: Tensor, state: Tensor | None, tape: Tape | None = None) -> Tensor:
        assert state is not None
        mixing = self._hypernetwork.forward(state, tape)
        if tape is None:
            return self._mix(values, mixing)
        leaves = [values.detach().requires_grad_(), mixing.requires_grad_()]
        with torch.enable_grad():
            total = self._mix(*leaves)
        tape.append((total, leaves))
        return total.detach()

    def _mix(self, values: Tensor, mixing: Tensor) -> Tensor:
        first, bias, second, baseline = mixing.split(self._sizes, dim=2)
        first = first.abs().unflatten(2, (-1, MIXING_WIDTH))
        hidden = functional.elu((values.unsqueeze(3) * first).sum(2) + bias)
        return (hidden * second.abs()).sum(2) + baseline.squeeze(2)

    def backward(self, tape: Tape, slope: Tensor, gradients: Mapping[str, Tensor]) -> Tensor:
        total, leaves = tape.pop()
        of_values, of_mixing = torch.autograd.grad(total, leaves, slope)
        self._hypernetwork.backward(tape, of_mixing, gradients)
        return of_values


def make_mixer(
    kind: str, task: Task, weights: Mapping[str, Tensor]
) -> SumMixer | MonotonicMixer | None:
    if kind == "qmix":
        return MonotonicMixer(task, weights)
    return SumMixer() if kind == "vdn" else None
