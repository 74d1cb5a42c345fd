"""One member's network as an ordinary `torch.nn` module in fp32, for tools that trace one."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from qsweep.models.networks.q_network import QNetwork
from qsweep.models.networks.torsos import make_torso, torso_tensors


class PlainNetwork(nn.Module):
    """Maps [n, *observation] encoded observations to [n, action] Q-values, without noise."""

    def __init__(self, network: QNetwork) -> None:
        super().__init__()
        self._network = network
        architecture = network.architecture
        in_fp32 = architecture.settings.model_copy(update={"precision": "fp32"})
        self.torso = make_torso(in_fp32, architecture.task)
        tensors = {} if self.torso is None else torso_tensors(self.torso)
        self.dense = nn.Sequential()
        for index, (inputs, outputs) in enumerate(pairwise(architecture.dense.widths)):
            if index and architecture.settings.layer_norm:
                self.dense.append(nn.LayerNorm(inputs, elementwise_affine=False))
            if index:
                self.dense.append(nn.ReLU())
            layer = nn.utils.skip_init(nn.Linear, inputs, outputs)
            tensors |= {f"dense.{index}.weight": layer.weight, f"dense.{index}.bias": layer.bias}
            self.dense.append(layer)
        weights = network.weights(0)
        for name, tensor in tensors.items():
            tensor.data = torch.from_numpy(weights[name])

    def forward(self, observations: Tensor) -> Tensor:
        architecture = self._network.architecture
        values = observations.float()
        if self.torso is not None:
            values = self.torso(values)
        elif architecture.task.pixels:
            values = values / 255
        return self._network.expectation(self._network.head(self.dense(values.flatten(1))))
