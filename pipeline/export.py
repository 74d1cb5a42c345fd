"""`qsweep export`: a policy as ONNX."""

import logging
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.errors import UserError
from qsweep.models.dqn import DQN
from qsweep.pipeline.artifacts import EXPORT_MARK
from qsweep.pipeline.files import digest, replacing
from qsweep.pipeline.training.policy import read_policy


class _WithMemory(nn.Module):
    def __init__(self, network: DQN) -> None:
        super().__init__()
        self.network = network

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        distribution, next_memory = self.network.step(observations, memory)
        return self.network.head.expectation(distribution), next_memory


def export_onnx(policy: Path, destination: Path, team: str | None, torso: str | None) -> None:
    """The graph takes `observations`, encoded, for any number at once, and gives `q_values`.

    A recurrent policy's also takes `memory`, and gives `next_memory`.
    """
    if destination.suffix != ".onnx":
        raise UserError(f"The name of the file to write must end in .onnx, unlike {destination}.")
    stored = read_policy(policy, team, torso)
    in_fp32 = stored.architecture.config.model_copy(update={"precision": "fp32"})
    network = stored.load_into(DQN(replace(stored.architecture, config=in_fp32)))
    if not find_spec("onnxscript"):
        raise UserError("Exporting needs qsweep's `onnx` extra: pip install onnx onnxscript")
    task = network.architecture.task
    example = torch.from_numpy(np.zeros((2, *task.observation_shape), task.observation_dtype))
    module: nn.Module = network
    inputs, outputs = {"observations": example}, ["q_values"]
    if width := network.architecture.memory_width:
        module, inputs["memory"] = _WithMemory(network), torch.zeros(len(example), width)
        outputs.append("next_memory")
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(destination) as partial, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", ".*The axis name: batch will not be used")
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=({0: batch},) * len(inputs),
            verbose=False,
        )
        assert program is not None
        program.model.doc_string = EXPORT_MARK + digest(policy.read_bytes())
        program.save(partial, external_data=False)
