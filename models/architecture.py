"""The shape of a DQN. Unless it has a torso, that is known without importing torch."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from qsweep.errors import UserError
from qsweep.models.batches import TaskSpec, TorsoSizes
from qsweep.models.config import COSINES, ModelConfig
from qsweep.models.history import HistoryLayout, memory_size

GRU_UNITS = 8
"""A GRU keeps about this many values of a step for each unit of its hidden state."""


def has_cuda() -> bool:
    """Whether torch finds a CUDA device."""
    import torch

    return torch.cuda.is_available()


def cpu_has_bf16() -> bool:
    """Whether the CPU has bf16 instructions.

    Any other CPU imitates bf16, several times slower than fp32.
    """
    import torch

    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@dataclass(frozen=True)
class Architecture:
    """The layers and sizes of the network that the `model` params describe for one task."""

    config: ModelConfig
    task: TaskSpec
    scales_rewards: bool = False
    """Whether the outputs are in rewards that are scaled by their running statistics."""
    torso_sizes: TorsoSizes | None = field(default=None, compare=False, repr=False)
    """What `measure_torso` gives, if that is known already."""

    def __post_init__(self) -> None:
        if self.config.precision == "bf16" and not self.has_torso:
            raise UserError("model.precision: bf16 needs a torso; small dense layers gain nothing.")

    @property
    def has_torso(self) -> bool:
        """Whether a module comes before the dense layers. `rows` has no layers of its own."""
        return self.task.torso_kind(self.config.torso) not in ("none", "rows")

    @property
    def has_dense_layers(self) -> bool:
        return not (":" in self.config.torso and self._torso_sizes.gives_q_values)

    @cached_property
    def history(self) -> HistoryLayout | None:
        steps = self.config.history_steps
        return HistoryLayout.of(steps, self.task) if steps else None

    @property
    def history_size(self) -> int:
        """How many of the network's inputs come from its history."""
        return memory_size(self.config.history_steps, self.task)

    @property
    def memory_size(self) -> int:
        """How many values a row carries from step to step: a GRU's state, or its history."""
        return self.hidden_state_size + self.history_size

    @property
    def rows_a_sample(self) -> int:
        """How many times the dense layers may run for one observation and one atom."""
        return self.task.actions if self.task.table else 1

    @cached_property
    def in_bf16(self) -> bool:
        """Whether there is a torso that runs in bf16."""
        if not self.has_torso:
            return False
        precision = self.config.precision
        return cpu_has_bf16() if precision == "auto" else precision == "bf16"

    @property
    def atoms(self) -> int:
        """How many outputs stand for one action's return: atoms, quantiles or heads."""
        return self.config.heads if self.config.distribution == "none" else self.config.atoms

    @property
    def dense_atoms(self) -> int:
        """How many atoms the dense layers give at a time: one for IQN, and otherwise all."""
        return 1 if self.config.distribution == "iqn" else self.atoms

    @property
    def hidden_state_size(self) -> int:
        return 0 if self.config.recurrent == "none" else self.config.recurrent_width

    @property
    def is_dense(self) -> bool:
        """Whether dense layers alone lead from the features to the outputs."""
        has_other_parts = self.hidden_state_size or self.prior or self.config.distribution == "iqn"
        return self.has_dense_layers and not has_other_parts

    @property
    def is_dense_after_gru(self) -> bool:
        """Whether the network is an embedding, a GRU and dense layers, and nothing else."""
        has_other_parts = self.has_torso or self.prior or self.config.distribution == "iqn"
        return bool(self.hidden_state_size and self.config.hidden and not has_other_parts)

    @property
    def is_flat_and_dense(self) -> bool:
        """Whether dense layers alone lead from a flat observation to its Q-values."""
        is_flat = len(self.task.observation_shape) == 1
        return is_flat and self.is_dense and self.atoms == 1 and not self.has_torso

    @property
    def is_plain(self) -> bool:
        """Whether the network `is_flat_and_dense`, and its observations are float32."""
        return self.task.observation_dtype == "float32" and self.is_flat_and_dense

    @cached_property
    def prior(self) -> "Architecture | None":
        """The architecture of an ensemble's fixed, random prior network, if it has one.

        The prior sees only the present observation.
        """
        if self.config.heads == 1 or self.config.prior_scale == 0:
            return None
        overrides = {"prior_scale": 0.0, "recurrent": "none", "noisy": False}
        # It reads observations that the ensemble's own statistics have standardised.
        task = replace(self.task, standardised=(), ordered_parts=())
        return Architecture(
            self.config.model_copy(update=overrides), task, torso_sizes=self.torso_sizes
        )

    @cached_property
    def _torso_sizes(self) -> TorsoSizes:
        return self.torso_sizes or self.measure_torso()

    def measure_torso(self) -> TorsoSizes:
        """The sizes of the torso. Without one, the features are the observation's values."""
        if not self.has_torso:
            return TorsoSizes(features=math.prod(self.task.observation_shape), parameters=0)
        from qsweep.models.torsos import measure_torso

        return measure_torso(self.config, self.task, self.in_bf16)

    @property
    def features(self) -> int:
        """How many values the first layer after the torso reads."""
        features = self._torso_sizes.features + self.history_size
        if not self.task.table:
            return features
        # A row comes with a flag and a summary, in place of the other rows. See `row_inputs`.
        cells = sum(stop - start for start, stop in self.task.table)
        return features - cells + 4 * (cells // self.task.actions) + 2

    @property
    def embedding_widths(self) -> tuple[int, ...]:
        """The widths of the embedding, from the features to its one layer, if it has that.

        The first hidden layer becomes the embedding where a GRU reads it, or where IQN's quantile
        levels do because there is no torso.
        """
        needs_features = self.config.distribution == "iqn" and not self.has_torso
        if self.hidden_state_size or needs_features:
            return self.features, *self.config.hidden[:1]
        return (self.features,)

    @property
    def widths(self) -> dict[str, tuple[int, ...]]:
        """The widths of each stack of dense layers, from its input to its output."""
        config = self.config
        atoms = self.dense_atoms
        actions = 1 if self.task.table else self.task.actions
        embedded = self.embedding_widths
        if not self.has_dense_layers:
            return {"dense": embedded}
        embedding_layers = len(embedded) - 1
        shared = (embedded[-1] + self.hidden_state_size, *config.hidden[embedding_layers:])
        if not (config.dueling and config.dueling_hidden):
            # Without streams, one last layer gives a dueling network's value and its advantages.
            outputs = actions + 1 if config.dueling else actions
            return {"dense": (*shared, outputs * atoms)}
        return {
            "dense": shared,
            "value": (shared[-1], config.dueling_hidden, atoms),
            "advantage": (shared[-1], config.dueling_hidden, actions * atoms),
        }

    @property
    def units(self) -> int:
        """How many activations one row's forward pass has."""
        dense = sum(map(sum, self.widths.values())) * self.atoms // self.dense_atoms
        dense *= self.rows_a_sample
        return sum(self.embedding_widths) + GRU_UNITS * self.hidden_state_size + dense

    @cached_property
    def parameters(self) -> int:
        """How many parameters the network has, with those of its torso and its prior."""
        in_torso = self._torso_sizes.parameters
        in_prior = self.prior.parameters if self.prior else 0
        return in_torso + self.dense_parameters + in_prior

    @property
    def dense_parameters(self) -> int:
        """How many parameters the network has outside its torso and its prior."""

        def count(*widths: int) -> int:
            return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))

        embedded = self.embedding_widths
        state_size = self.hidden_state_size
        in_embedding = count(*embedded)
        in_gru = count(embedded[-1], 3 * state_size) + count(state_size, 3 * state_size)
        in_levels = 0
        if self.config.distribution == "iqn":
            in_levels = count(COSINES, self.widths["dense"][0])
        in_stacks = sum(count(*widths) for widths in self.widths.values())
        if self.config.noisy:
            in_stacks *= 2  # Each weight and bias also has a sigma.
        return in_embedding + in_gru + in_levels + in_stacks
