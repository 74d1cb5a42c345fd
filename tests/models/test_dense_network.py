import numpy as np
import pytest

from qsweep.models.architecture import Architecture
from qsweep.models.batches import TaskSpec
from qsweep.models.config import ModelConfig
from qsweep.models.dqn import DQN
from qsweep.models.kernels.dense_network import DenseNetwork
from qsweep.models.kernels.kernel_dqn import KernelDQN

TASK = TaskSpec((5,), "float32", 3)


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        {"hidden": [], "dueling": False},
        {"hidden": [7, 33], "dueling": False},
        {"hidden": [7], "dueling": True},
        {"hidden": [7], "dueling": True, "dueling_hidden": 9},
    ],
)
def test_it_has_the_bits_of_the_kernels_and_the_values_of_the_module(shape, layer_norm):
    architecture = Architecture(ModelConfig(layer_norm=layer_norm, **shape), TASK)
    generator = np.random.default_rng(0)
    module = DQN(architecture).initialise(generator)
    weights, seen = module.weights(), generator.normal(size=(11, 5)).astype(np.float32)
    assert DenseNetwork.can_hold(architecture, module.shapes())
    q_values = DenseNetwork(architecture, weights).q_values(seen)
    assert (q_values == KernelDQN(architecture).load_weights(weights).q_values(seen)).all()
    np.testing.assert_allclose(q_values, module.q_values(seen), atol=1e-5)


@pytest.mark.parametrize(
    "more", [{"noisy": True}, {"distribution": "c51"}, {"recurrent": "gru"}, {"heads": 2}]
)
def test_any_other_network_is_left_to_the_module(more):
    architecture = Architecture(ModelConfig(**more), TASK)
    assert not DenseNetwork.can_hold(architecture, DQN(architecture).shapes())
