import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from qsweep import portable
from qsweep.errors import UserError
from qsweep.models.backend import Backend
from qsweep.models.batches import TaskSpec
from tests.models.builders import KERNELS, TORCH, gradients_of, leaves, make_agent, random_network

STRIDES = {"small": (4, 2), "nature": (4, 2, 1)}


def images(shape, count=3):
    return np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)


def image_task(shape):
    return TaskSpec(shape, "uint8", 3, pixels=True)


def plain_outputs(weights, config, observations):
    def convolve(values, name, **options):
        weight, bias = weights[f"torso.{name}.weight"], weights[f"torso.{name}.bias"]
        return functional.conv2d(values, weight, bias, **options)

    values = (torch.tensor(observations).float() - config.pixel_mean) / config.pixel_scale
    if config.torso == "impala":
        for first in (0, 4, 8):
            values = functional.max_pool2d(convolve(values, f"layers.{first}", padding=1), 3, 2, 1)
            for block in (first + 2, first + 3):
                inner = convolve(values.relu(), f"layers.{block}.1", padding=1)
                values = values + convolve(inner.relu(), f"layers.{block}.3", padding=1)
        values = values.relu()
    for index, stride in enumerate(STRIDES.get(config.torso, ())):
        values = convolve(values, f"convolutions.{index}", stride=stride)
        if config.torso_norm:
            values = functional.layer_norm(values, values.shape[1:])
        values = values.relu()
    values = values.permute(0, 2, 3, 1).flatten(1)
    values = functional.linear(values, weights["dense.0.weight"], weights["dense.0.bias"]).relu()
    return functional.linear(values, weights["dense.1.weight"], weights["dense.1.bias"])


def outputs_and_gradients(network, observations):
    inputs = torch.from_numpy(observations).to(network.device)
    weights = torch.linspace(-1, 2, 9, device=network.device).view(3, 3)
    gradients = gradients_of(network, lambda: (network(inputs) * weights).sum())
    by_name = {name: gradient.cpu() for name, gradient in gradients.items()}
    return torch.from_numpy(network.q_values(observations)), weights.cpu(), by_name


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(
    ("backend", "precision", "tolerance"),
    [(KERNELS, "fp32", 1e-4), (TORCH, "fp32", 1e-4), (TORCH, "bf16", 0.4)],
    ids=["kernels", "torch", "bf16"],
)
@pytest.mark.parametrize(
    ("shape", "model"),
    [
        ((4, 84, 84), {"torso": "nature"}),
        ((3, 37, 42), {"torso": "nature", "pixel_mean": 87, "pixel_scale": 64}),
        ((1, 23, 20), {"torso": "small"}),
        ((4, 48, 48), {"torso": "small", "torso_norm": True}),
        ((2, 13, 16), {"torso": "impala", "pixel_mean": 87}),
    ],
    ids=str,
)
def test_torsos_equal_plain_convolutions(shape, model, backend, precision, tolerance):
    network = random_network(image_task(shape), backend, hidden=(32,), precision=precision, **model)
    observations, weights = images(shape), leaves(network)
    outputs, weighting, gradients = outputs_and_gradients(network, observations)
    expected = plain_outputs(weights, network.architecture.config, observations)
    expected.backward(weighting)
    assert relative_error(outputs, expected) < tolerance / 20
    for name, weight in weights.items():
        assert relative_error(gradients[name], weight.grad) < tolerance, name


def test_each_dueling_stream_has_a_hidden_layer_of_its_own(backend):
    task = TaskSpec((5,), "float32", 3)
    network = random_network(task, backend, hidden=(6,), dueling=True, dueling_hidden=4)
    weights, seen = leaves(network), torch.linspace(-2, 2, 35).view(7, 5)

    def layer(name, values):
        return functional.linear(values, weights[f"{name}.weight"], weights[f"{name}.bias"])

    shared = layer("dense.0", seen).relu()
    value, advantages = (
        layer(f"{name}.1", layer(f"{name}.0", shared).relu()) for name in ("value", "advantage")
    )
    assert weights["value.0.weight"].shape == weights["advantage.0.weight"].shape == (4, 6)
    torch.testing.assert_close(network(seen), value + advantages - advantages.mean(1, True))


def test_a_noisy_layer_adds_factorised_noise_only_while_it_has_a_generator(backend):
    network = random_network(TaskSpec((3,), "float32", 2), backend, hidden=(), noisy=True)
    weights, seen = network.weights(), np.float32([[1, -2, 3]])
    mean = seen @ weights["dense.0.weight"].T + weights["dense.0.bias"]
    np.testing.assert_allclose(network.q_values(seen), mean, rtol=1e-5)
    network.noise.generator = np.random.default_rng(5)
    normal = portable.standard_normal(np.random.default_rng(5), 5)
    inward, outward = np.split(np.sign(normal) * np.sqrt(np.abs(normal)), [3])
    noise = 0.5 / np.sqrt(3) * (seen @ inward + 1) * outward
    np.testing.assert_allclose(network.q_values(seen), mean + noise, rtol=1e-5)


@pytest.mark.parametrize(
    ("features", "precision"),
    [({"avx2": True}, "fp32"), ({"avx512_bf16": True}, "bf16"), ({"amx_bf16": True}, "bf16")],
)
def test_auto_precision_is_bf16_only_on_a_cpu_that_has_it(monkeypatch, features, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    task = image_task((1, 20, 20))
    q_values = {
        name: random_network(task, TORCH, torso="small", precision=name).q_values(
            images(task.observation_shape)
        )
        for name in ("auto", "fp32", "bf16")
    }
    assert not np.array_equal(q_values["fp32"], q_values["bf16"])
    assert np.array_equal(q_values["auto"], q_values[precision])
    assert not random_network(TaskSpec((5,), "float32", 3), precision="auto").architecture.in_bf16


def test_building_a_torso_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    for torso in ("small", "tests.training.toys:OwnTorso"):
        random_network(image_task((1, 20, 20)), torso=torso)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("task", "model", "message"),
    [
        (image_task((1, 12, 12)), {"torso": "nature"}, "cannot take observations"),
        (TaskSpec((5,), "float32", 3), {"torso": "small"}, "needs an image"),
        (TaskSpec((5,), "float32", 3), {"precision": "bf16"}, "needs a torso"),
        (TaskSpec((5,), "float32", 3), {"torso": "math:Missing"}, "could not be built"),
    ],
)
def test_a_torso_that_does_not_fit_is_refused(task, model, message):
    with pytest.raises(UserError, match=message):
        random_network(task, **model)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("torso", ["none", "nature", "impala"])
def test_cuda_computes_what_the_cpu_does(torso):
    task = image_task((2, 37, 40))
    observations = images(task.observation_shape)
    (expected, _, wanted), (outputs, _, gradients) = (
        outputs_and_gradients(
            random_network(task, Backend(False, False, device), torso=torso), observations
        )
        for device in ("cpu", "cuda")
    )
    assert relative_error(outputs, expected) < 0.01
    for name, gradient in gradients.items():
        assert relative_error(gradient, wanted[name]) < 0.1, name


@pytest.mark.parametrize(
    "model", [{}, {"heads": 2}, {"noisy": True, "distribution": "c51"}], ids=str
)
def test_it_is_an_ordinary_module_that_can_be_copied_and_extended(backend, model):
    network = random_network(TaskSpec((3,), "float32", 2), backend, **model)
    make_agent(network)
    network.noise.generator, network.extra, seen = None, torch.nn.Linear(2, 1), torch.eye(3)
    before, twin = network(seen), copy.deepcopy(network)
    torch.testing.assert_close(twin(seen), before)
    for module in (twin, network):
        torch.testing.assert_close(module(seen), before)
        module.extra(module(seen)).sum().backward()
        torch.optim.SGD(module.parameters(), 0.1).step()
    assert not torch.allclose(network(seen), before)
    torch.testing.assert_close(twin.weights(), network.weights())
    assert "extra.weight" in network.weights()
