"""A logged model acts as `load_policy` does, wherever it is loaded."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qsweep
from tests.helpers import tiny
from tests.tracking.stores import add_empty_store, client_of
from tests.training.toys import toy

TORSO = """
from torch import nn
from .sizes import WIDTH

class Torso(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], WIDTH), nn.Tanh())
"""
PREDICT = """
import sys, mlflow.pyfunc, numpy
model = mlflow.pyfunc.load_model(sys.argv[1])
print(model.predict(numpy.array(eval(sys.argv[2]), "float32"))["actions"].tolist())
"""


@pytest.mark.slow
def test_it_brings_its_torso_and_counts_actions_as_the_environment_does(tmp_path, monkeypatch):
    Path("nets").mkdir()
    for name, text in {"__init__": "", "torso": TORSO, "sizes": "WIDTH = 5"}.items():
        Path(f"nets/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    add_empty_store(Path())
    own = {"env.id": toy("Counter"), "env.kwargs.first_action": 7, "train.seeds": [0]}
    config = tiny(changes=own | {"model.torso": "nets.torso:Torso", "tracking.enabled": True})
    policy = qsweep.load_policy(qsweep.train(config).policies[0], torso="nets.torso:Torso")
    client = client_of(Path())
    experiment = client.get_experiment_by_name(config.env.id)
    (model,) = client.search_logged_models([experiment.experiment_id])

    seen = np.random.default_rng(0).normal(size=(6, 2)).round(2).tolist()
    Path("elsewhere").mkdir()
    command = [sys.executable, "-c", PREDICT, model.artifact_location, json.dumps(seen)]
    actions = json.loads(subprocess.check_output(command, cwd="elsewhere"))
    assert actions == [policy.act(np.array(one)) for one in seen]
    assert min(actions) >= 7
