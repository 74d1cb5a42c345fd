"""The shape of a DQN, which is known before any of its dense layers is allocated."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from qsweep.errors import UserError, in_users_code
from qsweep.models.config import ModelConfig
from qsweep.models.operations import TORCH
from qsweep.models.task import TaskSpec
from qsweep.models.torsos import make_torso, run_torso, torso_kind


def cpu_has_bf16() -> bool:
    """Any other CPU imitates bf16, several times slower than fp32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@dataclass(frozen=True)
class Architecture:
    config: ModelConfig
    task: TaskSpec
    mixer: str = "independent"

    def __post_init__(self) -> None:
        if self.config.precision == "bf16" and not self.has_torso:
            raise UserError("model.precision: bf16 needs a torso; small dense layers gain nothing.")

    @property
    def has_torso(self) -> bool:
        return torso_kind(self.config, self.task) != "none"

    @cached_property
    def in_bf16(self) -> bool:
        precision = self.config.precision
        return self.has_torso and (cpu_has_bf16() if precision == "auto" else precision == "bf16")

    @property
    def atoms(self) -> int:
        return 1 if self.config.distribution == "none" else self.config.atoms

    @cached_property
    def features(self) -> int:
        """How many values the first dense layer reads."""
        torso = make_torso(self.config, self.task, TORCH)
        if torso is None:
            return math.prod(self.task.observation_shape)
        blank = np.zeros((2, *self.task.observation_shape), self.task.observation_dtype)
        try:
            features = run_torso(torso, torch.from_numpy(blank), self.in_bf16)
        except Exception as error:
            raise UserError(
                f"model.torso: {self.config.torso} cannot take observations of shape "
                f"{list(self.task.observation_shape)}: {in_users_code(error)}"
            ) from error
        is_own = ":" in self.config.torso
        if len(features) != len(blank) or (is_own and not features.isfinite().all()):
            forward = getattr(torso, "inner", torso).forward.__code__
            raise UserError(
                f"model.torso: {self.config.torso} ({forward.co_filename}, line "
                f"{forward.co_firstlineno}) must give finite features for each observation."
            )
        return features.shape[1]

    @property
    def widths(self) -> dict[str, tuple[int, ...]]:
        """The widths of each stack of dense layers, from its input to its output."""
        config, atoms, actions = self.config, self.atoms, self.task.actions
        shared = (self.features, *config.hidden)
        if not (config.dueling and config.dueling_hidden):
            return {"dense": (*shared, (config.dueling + actions) * atoms)}
        return {
            "dense": shared,
            "value": (shared[-1], config.dueling_hidden, atoms),
            "advantage": (shared[-1], config.dueling_hidden, actions * atoms),
        }

    @property
    def units(self) -> int:
        return sum(map(sum, self.widths.values()))

    @cached_property
    def parameters(self) -> int:
        torso = make_torso(self.config, self.task, TORCH)
        in_torso = 0 if torso is None else sum(one.numel() for one in torso.parameters())
        return in_torso + self.dense_parameters

    @property
    def dense_parameters(self) -> int:
        layers = [pair for widths in self.widths.values() for pair in pairwise(widths)]
        return sum((inputs + 1) * outputs for inputs, outputs in layers) * (1 + self.config.noisy)
