"""Adam or SGD over [member, weight] rows, each member with its own rate, clipping and moments."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from qsweep.models.settings import AgentSettings

ADAM_BETAS = (0.9, 0.999)


class Optimizer:
    def __init__(self, rows: Tensor, settings: AgentSettings) -> None:
        self._rows, self._settings = rows, settings
        self.gradients = torch.zeros_like(rows)
        self._state = {
            "mean": torch.zeros_like(rows),
            "square": torch.zeros_like(rows),
            "steps": rows.new_zeros(len(rows)),
        }
        self._spans: dict[tuple[int, int], list[Tensor]] = {}

    def step(self, rates: Sequence[float], first: int = 0) -> None:
        """Apply `gradients` for the members from `first` on, one for each of `rates`."""
        _, gradients, _, _, steps, _ = self._span(first, first + len(rates))
        if (limit := self._settings.max_grad_norm) is not None:
            norms = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
            gradients.div_(norms.div_(limit).clamp_min_(1))
        steps.add_(1)
        for rate, equal in groupby(rates):
            end = first + len(list(equal))
            self._apply(rate, first, end)
            first = end

    def _apply(self, rate: float, first: int, end: int) -> None:
        rows, gradients, mean, square, _, step = self._span(first, end)
        if self._settings.optimizer == "sgd":
            rows.sub_(gradients, alpha=rate)
            return
        # The kernel behind torch.optim.Adam(fused=True), whose wrapper costs more than it does.
        torch._fused_adam_(
            [rows],
            [gradients],
            [mean],
            [square],
            [],
            [step],
            lr=rate,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            weight_decay=0.0,
            eps=self._settings.adam_epsilon,
            amsgrad=False,
            maximize=False,
        )

    def _span(self, first: int, end: int) -> list[Tensor]:
        """Views of some members, which are stepped together and so share a step count."""
        if (first, end) not in self._spans:
            whole = (self._rows, self.gradients, *self._state.values())
            views = [tensor[first:end] for tensor in whole]
            self._spans[first, end] = [*views, self._state["steps"][first]]
        return self._spans[first, end]

    def get_state(self) -> dict[str, Any]:
        return {name: tensor.cpu().numpy() for name, tensor in self._state.items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, tensor in self._state.items():
            tensor.copy_(torch.from_numpy(state[name]))
