"""The shape of a DQN. Unless it has a torso, that is known without importing torch."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from qsweep.errors import UserError
from qsweep.models.batches import TaskSpec
from qsweep.models.config import COSINES, ModelConfig

GRU_UNITS = 8
"""A GRU keeps about this many values of a step for each unit of its hidden state."""


def has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def cpu_has_bf16() -> bool:
    """Any other CPU imitates bf16, several times slower than fp32."""
    import torch

    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@dataclass(frozen=True)
class Architecture:
    config: ModelConfig
    task: TaskSpec
    scales_rewards: bool = False
    """Its outputs are in rewards that are scaled by their running statistics."""
    torso_sizes: tuple[int, int] | None = field(default=None, compare=False, repr=False)
    """What `measure_torso` gives, if that is known already."""

    def __post_init__(self) -> None:
        if self.config.precision == "bf16" and not self.has_torso:
            raise UserError("model.precision: bf16 needs a torso; small dense layers gain nothing.")

    @property
    def has_torso(self) -> bool:
        return self.task.torso_kind(self.config.torso) != "none"

    @cached_property
    def in_bf16(self) -> bool:
        precision = self.config.precision
        return self.has_torso and (cpu_has_bf16() if precision == "auto" else precision == "bf16")

    @property
    def atoms(self) -> int:
        """How many outputs stand for one action's return: atoms, quantiles or heads."""
        return self.config.heads if self.config.distribution == "none" else self.config.atoms

    @property
    def dense_atoms(self) -> int:
        """IQN's dense layers give one quantile at a time, and any other's give all atoms."""
        return 1 if self.config.distribution == "iqn" else self.atoms

    @property
    def hidden_state_size(self) -> int:
        return 0 if self.config.recurrent == "none" else self.config.recurrent_width

    @property
    def is_dense(self) -> bool:
        """Whether dense layers alone lead from the features to the outputs."""
        return not (self.hidden_state_size or self.prior or self.config.distribution == "iqn")

    @property
    def is_plain(self) -> bool:
        """Whether dense layers alone lead from a flat float32 observation to its Q-values."""
        is_flat = self.task.observation_dtype == "float32" and len(self.task.observation_shape) == 1
        return is_flat and self.is_dense and self.atoms == 1 and not self.has_torso

    @cached_property
    def prior(self) -> "Architecture | None":
        """That of an ensemble's fixed, random network, which sees only the present observation."""
        if self.config.heads == 1 or self.config.prior_scale == 0:
            return None
        plain = {"prior_scale": 0.0, "recurrent": "none", "noisy": False}
        # It reads observations that the ensemble's own statistics have standardised.
        task = replace(self.task, standardised=())
        return Architecture(
            self.config.model_copy(update=plain), task, torso_sizes=self.torso_sizes
        )

    @cached_property
    def _torso_sizes(self) -> tuple[int, int]:
        return self.torso_sizes or self.measure_torso()

    def measure_torso(self) -> tuple[int, int]:
        """How many features the torso gives, and how many parameters it has."""
        if not self.has_torso:
            return math.prod(self.task.observation_shape), 0
        from qsweep.models.torsos import measure_torso

        return measure_torso(self.config, self.task, self.in_bf16)

    @property
    def features(self) -> int:
        """How many values the first layer after the torso reads."""
        return self._torso_sizes[0]

    @property
    def embedding_widths(self) -> tuple[int, ...]:
        """A GRU reads the first hidden layer. So do IQN's quantile levels, if there is no torso."""
        needs_features = self.config.distribution == "iqn" and not self.has_torso
        return self.features, *self.config.hidden[: bool(self.hidden_state_size or needs_features)]

    @property
    def widths(self) -> dict[str, tuple[int, ...]]:
        """The widths of each stack of dense layers, from its input to its output."""
        config, atoms, actions = self.config, self.dense_atoms, self.task.actions
        embedded = self.embedding_widths
        shared = (embedded[-1] + self.hidden_state_size, *config.hidden[len(embedded) - 1 :])
        if not (config.dueling and config.dueling_hidden):
            return {"dense": (*shared, (config.dueling + actions) * atoms)}
        return {
            "dense": shared,
            "value": (shared[-1], config.dueling_hidden, atoms),
            "advantage": (shared[-1], config.dueling_hidden, actions * atoms),
        }

    @property
    def units(self) -> int:
        """The activations of one row's forward pass."""
        dense = sum(map(sum, self.widths.values())) * self.atoms // self.dense_atoms
        return sum(self.embedding_widths) + GRU_UNITS * self.hidden_state_size + dense

    @cached_property
    def parameters(self) -> int:
        in_torso = self._torso_sizes[1]
        return in_torso + self.dense_parameters + (self.prior.parameters if self.prior else 0)

    @property
    def dense_parameters(self) -> int:
        def count(*widths: int) -> int:
            return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))

        embedded, hidden_state = self.embedding_widths, self.hidden_state_size
        before = (
            count(*embedded)
            + count(embedded[-1], 3 * hidden_state)
            + count(hidden_state, 3 * hidden_state)
        )
        if self.config.distribution == "iqn":
            before += count(COSINES, self.widths["dense"][0])
        dense = sum(count(*widths) for widths in self.widths.values())
        return before + dense * (1 + self.config.noisy)
