"""A file with as much of a policy as logging reads."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def write_policy_header(path: Path) -> Path:
    space = {"kind": "Box", "shape": [4], "dtype": "float32"}
    team = {"task": {"actions": 2, "masked": False}, "encoder": {"space": space}}
    team["actions"] = {"space": {"kind": "Discrete", "n": 2, "start": 0}}
    metadata = {"qsweep": json.dumps({"model": {"torso": "auto"}, "teams": {"agent": team}})}
    save_file({"weights": np.zeros(3, np.float32)}, path, metadata)
    return path
