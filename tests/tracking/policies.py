"""A file with as much of a policy as logging reads."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def write_policy_header(path: Path) -> Path:
    task = {"observation_shape": [4], "observation_dtype": "float32", "actions": 2}
    metadata = {"qsweep": json.dumps({"teams": {"agent": {"task": task}}})}
    save_file({"weights": np.zeros(3, np.float32)}, path, metadata)
    return path
