"""A DQN's dense layers as the kernels see them, and a network that is no more than those."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from qsweep.models.architecture import Architecture
from qsweep.models.kernels import dense, q_network
from qsweep.models.kernels.matrices import CACHE_LINE_FLOATS
from qsweep.models.kernels.rows import Table
from qsweep.models.scaling import Scaling
from qsweep.models.smoothing import smoothing_matrix

Description = tuple[dense.Network, Table | None, np.ndarray | None]
"""The first arguments of the kernels in `q_network.py`."""


class DenseNetwork:
    """A network of dense layers alone, which acts exactly as a `KernelDQN` does.

    It needs no torch, whose import takes longer than scoring.
    """

    def __init__(self, architecture: Architecture, weights: Mapping[str, np.ndarray]) -> None:
        self.architecture = architecture
        self.scaling = Scaling(architecture)
        for name, array in self.scaling.arrays().items():
            array[...] = weights[name]
        parts = {name: weights[name].T.ravel() for name, _ in _shapes(architecture)}
        starts = np.cumsum([0, *map(len, parts.values())]).tolist()
        offsets = dict(zip(parts, starts, strict=False))
        smoothing = None
        if (gain := self.scaling.smoothing_gain) is not None:
            smoothing = smoothing_matrix(architecture.task, gain.item())
        self._network = describe(architecture, offsets.__getitem__, smoothing)
        self._parameters = np.concatenate(list(parts.values()), dtype=np.float32)
        self.acting_kernel = partial(q_network.act, *self._network, self._parameters)

    @staticmethod
    def can_hold(architecture: Architecture, shapes: Mapping[str, tuple[int, ...]]) -> bool:
        """Whether weights of these shapes make up a plain network of this architecture.

        Any further layer or noise has weights of its own, and so fails the comparison.
        """
        if not architecture.is_plain:
            return False
        scales = {name: array.shape for name, array in Scaling(architecture).arrays().items()}
        return shapes == dict(_shapes(architecture)) | scales

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        return q_network.outputs_of(*self._network, self._parameters, observations)

    def q_values_with_state(
        self, observations: np.ndarray, hidden_state: np.ndarray, heads: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.q_values(observations), hidden_state

    def without_noise(self) -> AbstractContextManager[None]:
        return nullcontext()


def _shapes(architecture: Architecture) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and the shape of each dense layer's weight and bias."""
    for stack, widths in architecture.widths.items():
        for index, (inputs, outputs) in enumerate(pairwise(widths)):
            yield f"{stack}.{index}.weight", (outputs, inputs)
            yield f"{stack}.{index}.bias", (outputs,)


def describe(
    architecture: Architecture, offset_of: Callable[[str], int], smoothing: np.ndarray | None
) -> Description:
    """Describe the architecture's dense layers, table and smoothing to the kernels.

    Args:
        architecture: The shape of the network.
        offset_of: Gives the offset, among the flat parameters, of the parameter with that name.
        smoothing: The `smoothing_matrix` of an ordered action.
    """
    task = architecture.task
    table = None
    if task.table:
        inputs = task.observation_shape[0] + architecture.history_size
        table = (task.table_indices, np.setdiff1d(np.arange(inputs), task.table_indices))
    return _describe_layers(architecture, offset_of), table, smoothing


def describe_embedding(
    architecture: Architecture, offset_of: Callable[[str], int]
) -> dense.Network:
    """Describe the one layer before a GRU. The arguments are those of `describe`."""
    layers = _Layers(architecture, offset_of)
    layers.add("embedding", architecture.embedding_widths, dense.FEATURES, ends_hidden=True)
    return layers.network(value_layer=-1)


def _describe_layers(architecture: Architecture, offset_of: Callable[[str], int]) -> dense.Network:
    stacks = architecture.widths
    has_streams = "value" in stacks
    layers = _Layers(architecture, offset_of)
    shared = layers.add("dense", stacks["dense"], dense.FEATURES, ends_hidden=has_streams)
    # A table's values and advantages are combined over its rows, after the dense layers.
    value_layer = shared if architecture.config.dueling and not architecture.task.table else -1
    if has_streams:
        value_layer = layers.add("value", stacks["value"], shared)
        layers.add("advantage", stacks["advantage"], shared)
    return layers.network(value_layer)


class _Layers:
    """Collects the `dense.LAYER` records of a network, and lays out its activations."""

    def __init__(self, architecture: Architecture, offset_of: Callable[[str], int]) -> None:
        self._architecture = architecture
        self._offset_of = offset_of
        self._records: list[tuple[Any, ...]] = []
        self._width = 0

    def _reserve(self, floats: int) -> int:
        """Reserve whole cache lines in a row's activations, and return where they start."""
        start = self._width
        cache_lines = -(-floats // CACHE_LINE_FLOATS)
        self._width += cache_lines * CACHE_LINE_FLOATS
        return start

    def add(
        self, stack: str, widths: tuple[int, ...], source: int, ends_hidden: bool = False
    ) -> int:
        """Describe the `MLP` named `stack`, which reads the layer `source`; return its last one."""
        config = self._architecture.config
        is_noisy = config.noisy and stack != "embedding"
        for index, (inputs, outputs) in enumerate(pairwise(widths)):
            name = f"{stack}.{index}"
            weight = self._offset_of(f"{name}.weight")
            relu = ends_hidden or index < len(widths) - 2
            layer_norm = relu and config.layer_norm
            output = self._reserve(outputs)
            record = {
                "inputs": inputs,
                "outputs": outputs,
                "source": source,
                "relu": relu,
                "layer_norm": layer_norm,
                "weight": weight,
                "bias": self._offset_of(f"{name}.bias"),
                "to_sigma": self._offset_of(f"{name}.weight_sigma") - weight if is_noisy else 0,
                "output": output,
                "sums": self._reserve(outputs) if layer_norm else output,
                "scale": self._reserve(1 if layer_norm else 0),
            }
            # NumPy takes the values in this order, which is that of `dense.LAYER`.
            self._records.append(tuple(record.values()))
            source = len(self._records) - 1
        return source

    def network(self, value_layer: int) -> dense.Network:
        """The layers so far, as the kernels take them."""
        architecture = self._architecture
        layers = np.array(self._records, dense.LAYER)
        return layers, self._width, architecture.task.actions, architecture.dense_atoms, value_layer
