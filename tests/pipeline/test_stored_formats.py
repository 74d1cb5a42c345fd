"""Files that version 1 of each format wrote. A new version gets a new folder beside them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import qsweep
from qsweep.pipeline.training.checkpoints import Checkpoints
from tests.pipeline.helpers import FIXTURES


@pytest.fixture
def stored():
    return shutil.copytree(FIXTURES / "v1", Path("v1"))


def test_a_params_file(stored):
    config = qsweep.load_config(stored / "params.yaml")
    assert (config.env.id, config.model.hidden) == ("CartPole-v1", (8,))
    assert (config.agent.gamma, config.agent.adam_epsilon) == (0.995, 1e-8)
    assert (config.train.seeds, config.train.total_steps) == ((0, 1), 200)


def test_a_policy(stored):
    policy = qsweep.load_policy(stored / "train/seed-0/policy.safetensors")
    observation = [0.1, -0.2, 0.03, 0.4]
    assert policy.q_values(observation) == pytest.approx([-0.0814446, 0.5139296], abs=1e-5)
    assert (policy.act(observation), policy.act(observation, mask=[1, 0])) == (1, 0)
    with pytest.raises(qsweep.UserError, match="CartPole-v1"):
        policy.act([0.1, 0.2])


def test_a_train_folder(stored):
    evaluation = qsweep.evaluate(qsweep.load_config(stored / "params.yaml"), stored)
    returns = {seed: figures["return"] for seed, figures in evaluation.by_seed.items()}
    assert returns == {0: 12, 1: 11}


def test_resume_state(stored):
    state = Checkpoints(stored / "resume").load()
    assert (state["step"], state["streams"], state["batch"]) == (40, [{"state": 2**100}], None)
    np.testing.assert_array_equal(state["weights"], np.float32([[0.5, -1.25]]), strict=True)
    np.testing.assert_array_equal(state["replay"].array, np.uint8([[1, 2, 3, 0]]), strict=True)
    assert (state["replay"].written, state["replay"].unsettled) == (3, 1)
