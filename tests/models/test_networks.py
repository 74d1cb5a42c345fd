import numpy as np
import pytest
import torch
from torch.nn import functional

from qsweep.errors import UserError
from qsweep.models.networks.plain import PlainNetwork
from qsweep.models.networks.torsos import space_to_depth
from qsweep.models.task import Task
from tests.models.builders import blank_gradients, leaves, random_network

STRIDES = {"small": (4, 2), "nature": (4, 2, 1)}


def pictures(shape, count=3):
    return np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)


def picture_task(shape):
    return Task(shape, "uint8", 3, pixels=True)


def plain_outputs(weights, settings, observations):
    def convolve(values, name, **options):
        weight, bias = weights[f"torso.{name}.weight"], weights[f"torso.{name}.bias"]
        return functional.conv2d(values, weight, bias, **options)

    values = (torch.tensor(observations).float() - settings.pixel_mean) / settings.pixel_scale
    if settings.torso == "impala":
        for first in (0, 4, 8):
            values = functional.max_pool2d(convolve(values, f"layers.{first}", padding=1), 3, 2, 1)
            for block in (first + 2, first + 3):
                inner = convolve(values.relu(), f"layers.{block}.1", padding=1)
                values = values + convolve(inner.relu(), f"layers.{block}.3", padding=1)
        values = values.relu()
    for index, stride in enumerate(STRIDES.get(settings.torso, ())):
        values = convolve(values, f"convolutions.{index}", stride=stride)
        if settings.torso_norm:
            values = functional.layer_norm(values, values.shape[1:])
        values = values.relu()
    values = values.permute(0, 2, 3, 1).flatten(1)
    values = functional.linear(values, weights["dense.0.weight"], weights["dense.0.bias"]).relu()
    return functional.linear(values, weights["dense.1.weight"], weights["dense.1.bias"])


def outputs_and_gradients(network, observations):
    tape, gradients = [], blank_gradients(network)
    outputs = network.forward(network.inputs(observations[None]), tape)
    slope = torch.linspace(-1, 2, outputs.numel(), device=outputs.device).view_as(outputs)
    network.backward(tape, slope, gradients)
    by_name = {name: gradient[0].cpu() for name, gradient in gradients.items()}
    return outputs[0, ..., 0].cpu(), slope[0, ..., 0].cpu(), by_name


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("shape", [(4, 84, 84), (1, 22, 24), (3, 21, 27), (1, 8, 9), (1, 5, 4)])
def test_space_to_depth_moves_every_byte_as_pixel_unshuffle_does(shape):
    frames = torch.from_numpy(pictures(shape))
    frames[0, 0, :2, :4] = torch.tensor([[1, 0, 0, 0], [1, 0, 128, 127]])  # a denormal, and a NaN
    whole = frames[..., : shape[1] // 4 * 4, : shape[2] // 4 * 4]
    assert torch.equal(space_to_depth(frames), functional.pixel_unshuffle(whole, 4))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.4)])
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
def test_torsos_equal_plain_convolutions(shape, model, precision, tolerance):
    network = random_network(picture_task(shape), hidden=(32,), precision=precision, **model)
    observations, weights = pictures(shape), leaves(network)
    outputs, slope, gradients = outputs_and_gradients(network, observations)
    expected = plain_outputs(weights, network.architecture.settings, observations)
    expected.backward(slope)
    assert relative_error(outputs, expected) < tolerance / 20
    for name, weight in weights.items():
        assert relative_error(gradients[name], weight.grad) < tolerance, name


@pytest.mark.parametrize(
    ("task", "model"),
    [
        (Task((5,), "float32", 3), {"hidden": ()}),
        (Task((5,), "float32", 3), {"layer_norm": True, "dueling": True, "noisy": True}),
        (Task((5,), "uint8", 3), {"distribution": "c51", "dueling": True}),
        (Task((5,), "float32", 3), {"distribution": "quantile"}),
        (picture_task((2, 6, 6)), {}),
        (picture_task((2, 23, 21)), {"torso": "small", "torso_norm": True, "pixel_mean": 87}),
        (picture_task((1, 9, 9)), {"torso": "impala"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_plain_network_gives_the_same_q_values(task, model):
    network = random_network(task, **model)
    observations = pictures(task.observation_shape).astype(task.observation_dtype)
    plain = PlainNetwork(network)(torch.from_numpy(observations)).detach()
    np.testing.assert_allclose(plain, network.q_values(observations[None])[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("features", "precision"),
    [({"avx2": True}, "fp32"), ({"avx512_bf16": True}, "bf16"), ({"amx_bf16": True}, "bf16")],
)
def test_auto_precision_is_bf16_only_on_a_cpu_that_has_it(monkeypatch, features, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    task = picture_task((1, 20, 20))
    q_values = {
        name: random_network(task, torso="small", precision=name).q_values(
            pictures(task.observation_shape)[None]
        )
        for name in ("auto", "fp32", "bf16")
    }
    assert not np.array_equal(q_values["fp32"], q_values["bf16"])
    assert np.array_equal(q_values["auto"], q_values[precision])
    assert not random_network(Task((5,), "float32", 3), precision="auto").architecture.in_bf16


def test_building_a_torso_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    random_network(picture_task((1, 20, 20)), torso="small")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("task", "model", "message"),
    [
        (picture_task((1, 12, 12)), {"torso": "nature"}, "cannot take observations"),
        (Task((5,), "float32", 3), {"torso": "small"}, "needs uint8 pictures"),
        (Task((5,), "float32", 3), {"precision": "bf16"}, "needs a torso"),
        (Task((5,), "float32", 3), {"torso": "math:Missing"}, "could not be built"),
    ],
)
def test_a_torso_that_does_not_fit_is_refused(task, model, message):
    with pytest.raises(UserError, match=message):
        random_network(task, **model)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("torso", ["none", "nature", "impala"])
def test_cuda_computes_what_the_cpu_does(torso):
    task = picture_task((2, 37, 40))
    observations = pictures(task.observation_shape)
    (expected, _, wanted), (outputs, _, gradients) = (
        outputs_and_gradients(random_network(task, device=device, torso=torso), observations)
        for device in ("cpu", "cuda")
    )
    assert relative_error(outputs, expected) < 0.01
    for name, gradient in gradients.items():
        assert relative_error(gradient, wanted[name]) < 0.1, name
