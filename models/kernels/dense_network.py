"""A DQN's dense layers as the kernels see them, and a network that is no more than those."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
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
        return q_network.forward(*self._network, self._parameters, observations)[0]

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


def _describe_layers(architecture: Architecture, offset_of: Callable[[str], int]) -> dense.Network:
    config = architecture.config
    stacks = architecture.widths
    has_streams = "value" in stacks
    records: list[tuple[Any, ...]] = []
    width = 0

    def reserve(floats: int) -> int:
        """Reserve whole cache lines in a row's activations, and return where they start."""
        nonlocal width
        start = width
        cache_lines = -(-floats // CACHE_LINE_FLOATS)
        width += cache_lines * CACHE_LINE_FLOATS
        return start

    def add(stack: str, source: int) -> int:
        """Describe a stack that reads the layer `source`, and return its last layer."""
        for index, (inputs, outputs) in enumerate(pairwise(stacks[stack])):
            name = f"{stack}.{index}"
            weight = offset_of(f"{name}.weight")
            bias = offset_of(f"{name}.bias")
            to_sigma = offset_of(f"{name}.weight_sigma") - weight if config.noisy else 0
            is_last = index == len(stacks[stack]) - 2
            relu = not is_last or (has_streams and stack == "dense")
            layer_norm = relu and config.layer_norm
            record = {
                "inputs": inputs,
                "outputs": outputs,
                "source": source,
                "relu": relu,
                "layer_norm": layer_norm,
                "weight": weight,
                "bias": bias,
                "to_sigma": to_sigma,
                "output": reserve(outputs),
                "normalised": reserve(outputs if layer_norm else 0),
                "scale": reserve(1 if layer_norm else 0),
            }
            # NumPy takes the values in this order, which is that of `dense.LAYER`.
            records.append(tuple(record.values()))
            source = len(records) - 1
        return source

    shared = add("dense", dense.FEATURES)
    # A table's values and advantages are combined over its rows, after the dense layers.
    value_layer = shared if config.dueling and not architecture.task.table else -1
    if has_streams:
        value_layer = add("value", shared)
        add("advantage", shared)
    layers = np.array(records, dense.LAYER)
    return layers, width, architecture.task.actions, architecture.dense_atoms, value_layer
