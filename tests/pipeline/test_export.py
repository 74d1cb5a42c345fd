from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import qsweep
from qsweep.pipeline.export import export_onnx
from tests.pipeline.helpers import tiny

PIXELS = {"env.num_envs": 1, "train.total_steps": 40}


@pytest.mark.parametrize(
    ("preset", "changes"),
    [("cartpole", {"model.distribution": "iqn"}), ("rainbow-cartpole", {}), ("pong", PIXELS)],
)
def test_onnxruntime_gives_the_policys_q_values_for_any_batch_size(preset, changes):
    config = tiny(preset, changes | {"train.seeds": [0], "train.eval_every_steps": 0})
    path = qsweep.train(config).policies[0]
    export_onnx(path, Path("policy.onnx"), team=None, torso=None)
    assert {file.name for file in Path().iterdir()} == {"outputs", "policy.onnx"}
    session, luck = onnxruntime.InferenceSession("policy.onnx"), np.random.default_rng(0)
    for count in (1, 5):
        shape = (count, *session.get_inputs()[0].shape[1:])
        pictures = luck.integers(256, size=shape, dtype=np.uint8)
        seen = pictures if preset == "pong" else luck.standard_normal(shape, np.float32)
        (q_values,) = session.run(["q_values"], {"observations": seen})
        expected = qsweep.load_policy(path).batch_q_values(seen)
        np.testing.assert_allclose(q_values, expected, rtol=1e-4, atol=1e-5)


def test_a_recurrent_policys_memory_is_an_input_and_an_output():
    config = tiny("gru-cartpole", {"train.seeds": [0], "model.heads": 2})
    path = qsweep.train(config).policies[0]
    export_onnx(path, Path("policy.onnx"), team=None, torso=None)
    session, policy = onnxruntime.InferenceSession("policy.onnx"), qsweep.load_policy(path)
    memory = np.zeros((3, policy.memory_width), np.float32)
    expected_memory = None
    for seen in np.random.default_rng(0).standard_normal((4, 3, 2), np.float32):
        inputs = {"observations": seen, "memory": memory}
        q_values, memory = session.run(["q_values", "next_memory"], inputs)
        expected, expected_memory = policy.batch_step(seen, expected_memory)
        np.testing.assert_allclose(q_values, expected, rtol=1e-4, atol=1e-5)
