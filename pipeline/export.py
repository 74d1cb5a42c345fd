"""`qsweep export`: a policy as ONNX."""

import logging
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from qsweep.errors import UserError
from qsweep.models.dqn import DQN
from qsweep.pipeline.artifacts import EXPORT_MARK
from qsweep.pipeline.files import digest, replacing
from qsweep.pipeline.training.policy import read_policy


def export_onnx(policy: Path, destination: Path, team: str | None, torso: str | None) -> None:
    """The graph takes `observations`, encoded, for any number at once, and gives `q_values`."""
    if destination.suffix != ".onnx":
        raise UserError(f"The name of the file to write must end in .onnx, unlike {destination}.")
    stored = read_policy(policy, team, torso)
    in_fp32 = stored.architecture.config.model_copy(update={"precision": "fp32"})
    network = stored.load_into(DQN(replace(stored.architecture, config=in_fp32)))
    if not find_spec("onnxscript"):
        raise UserError("Exporting needs qsweep's `onnx` extra: pip install onnx onnxscript")
    task = network.architecture.task
    example = torch.from_numpy(np.zeros((2, *task.observation_shape), task.observation_dtype))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(destination) as partial, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            network.eval(),
            (example,),
            input_names=["observations"],
            output_names=["q_values"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
        assert program is not None
        program.model.doc_string = EXPORT_MARK + digest(policy.read_bytes())
        program.save(partial, external_data=False)
