"""Each kernel against NumPy, or against the PyTorch module with autograd."""

import itertools
import math
import random

import numpy as np
import pytest
import torch
from scipy.stats import kstest

from qsweep import portable
from qsweep.models.backend import Backend
from qsweep.models.batches import Batch, TaskSpec
from qsweep.models.config import (
    AgentConfig,
    ModelConfig,
    check_combination,
    not_for_factored_actions,
)
from qsweep.models.kernels import matrices, rowwise
from qsweep.models.kernels.background import find_foreground
from qsweep.models.kernels.fused_learner import FusedLearner, kernel_for
from qsweep.models.kernels.portable_operations import PORTABLE
from qsweep.models.objectives import Partial, losses
from qsweep.models.operations import TORCH as TORCH_OPS
from qsweep.models.schedules import Clock
from tests.models.builders import KERNELS, TORCH, make_learner, random_network

START = Clock(0, 0.0, None)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("ours", "theirs", "low", "high"),
    [
        (portable.exp, math.exp, -700, 700),
        (portable.log, math.log, 1e-3, 10),
        (lambda x: portable.log(10**x), lambda x: math.log(10**x), -300, 300),
        (lambda x: portable.sin_cos(x)[0], math.sin, -10, 10),
        (lambda x: portable.sin_cos(x)[1], math.cos, -10, 10),
        (lambda x: portable.power(x, 0.6), lambda x: x**0.6, 0.1, 10),
    ],
)
def test_elementary_functions_are_within_a_few_ulps_of_the_c_librarys(ours, theirs, low, high):
    for x in np.random.default_rng(0).uniform(low, high, 2000).tolist():
        assert abs(ours(x) - theirs(x)) <= 4 * math.ulp(theirs(x))


def test_exp_at_its_ends():
    assert [portable.exp(x) for x in (-math.inf, -800.0, 0.0, 800.0)] == [0, 0, 1, math.inf]
    found = rowwise.exp(np.float32([[-np.inf, -100, 0, 100, np.nan]]))
    np.testing.assert_array_equal(found, [[0, 0, 1, np.inf, np.nan]])


def test_normal_draws_are_normal():
    assert kstest(portable.standard_normal(np.random.default_rng(0), 20_000), "norm").pvalue > 0.05


def chain_of_fused_multiply_adds(a, b, start):
    """In extended precision, a float32 product and sum round as one operation does."""
    total = np.broadcast_to(start, (len(a), b.shape[1]))
    for k in range(len(b)):
        total = (np.longdouble(a[:, k, None]) * b[k] + total).astype(np.float32)
    return total


@pytest.mark.parametrize(
    ("rows", "inner", "columns"),
    [
        *itertools.product([1, 4, 5, 7, 16], [1, 9], [1, 2, 3, 5, 15, 16, 37, 127]),
        *[(3, 100, 130), (9, 2100, 17), (8, 70, 600), (50, 110, 130), (97, 200, 64), (3, 300, 130)],
    ],
)
def test_every_product_is_one_chain_in_order(rows, inner, columns):
    a, b, bias = normal(rows, inner), normal(inner, columns), normal(1, columns)
    guarded = np.full((rows + 2, columns), 7, np.float32)
    c = guarded[1:-1]
    matrices.matmul(a, inner, 1, b, bias, c)
    np.testing.assert_array_equal(c, once := chain_of_fused_multiply_adds(a, b, bias))
    matrices.matmul(a.T.copy(), 1, rows, b, c, c)
    np.testing.assert_array_equal(c, chain_of_fused_multiply_adds(a, b, once))
    assert (guarded[[0, -1]] == 7).all()
    np.testing.assert_array_equal(matrices.transposed(b), b.T)


PIXELS = torch.from_numpy(np.random.default_rng(0).integers(256, size=(11, 3, 21, 26), dtype="u1"))
OPERATIONS = {
    "sum": (lambda ops, x: ops.sum(x.mT), [(3, 37, 5)]),
    "mean": (lambda ops, x: ops.mean(x), [(4, 16)]),
    "repeat": (lambda ops, x: ops.repeat(x, 19), [(3, 2)]),
    "exp": (lambda ops, x: ops.exp(3 * x), [(5, 40)]),
    "softmax": (lambda ops, x: ops.softmax(9 * x), [(5, 3, 51)]),
    "log_softmax": (lambda ops, x: ops.log_softmax(40 * x), [(5, 7)]),
    "layer_norm": (lambda ops, x: ops.layer_norm(x + 3), [(5, 70)]),
    "usual layer_norm": (lambda ops, x: ops.layer_norm(x + 3), [(37, 64)]),
    "linear": (lambda ops, *each: ops.linear(*each), [(9, 7), (33, 7), (33,)]),
    "conv2d": (lambda ops, *each: ops.conv2d(*each, 2), [(9, 16, 12, 13), (5, 16, 4, 4), (5,)]),
    "padded": (lambda ops, *each: ops.conv2d(*each, 1, 1), [(2, 3, 5, 4), (18, 3, 3, 3), (18,)]),
    "pixels": (
        lambda ops, w, b: ops.conv2d_pixels(PIXELS, 87, w / 99, b, 4),
        [(16, 3, 8, 8), (16,)],
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_portable_operations_and_their_gradients_equal_torchs(name):
    operation, shapes = OPERATIONS[name]

    def run(ops):
        inputs = [torch.from_numpy(normal(*shape)).requires_grad_() for shape in shapes]
        with torch.no_grad():
            without_gradient = operation(ops, *inputs)
        result = operation(ops, *inputs)
        weights = torch.from_numpy(normal(*result.shape, 1))[..., 0]
        return without_gradient, result, torch.autograd.grad(result, inputs, weights)

    torch.testing.assert_close(run(PORTABLE), run(TORCH_OPS), atol=2e-4, rtol=1e-4)


CHOICES = {
    "model": {
        "hidden": [(), (3,), (7, 20), (16, 48), (130,)],
        "layer_norm": [False, True],
        "dueling": [False, True],
        "dueling_hidden": [None, 5, 32],
        "noisy": [False, False, True],
        "distribution": ["none", "none", "c51", "quantile"],
        "atoms": [2, 19],
    },
    "agent": {
        "learner": ["replay", "replay", "replay", "online"],
        "target": ["hard", "soft", "none"],
        "target_tau": [0.3],
        "double": [False, True],
        "loss": ["mse", "huber"],
        "optimizer": ["adam", "sgd", "rmsprop", "adamw"],
        "learning_rate": [0.02],
        "weight_decay": [0.5],
        "adam_epsilon": [1e-2],
        "max_grad_norm": [None, 0.1],
        "mixer": ["independent", "independent", "vdn", "qmix"],
        "munchausen": [{}, {}, {}, {"enabled": True, "temperature": 0.5}],
    },
}


def random_switches(case):
    luck = random.Random(case)
    while True:
        model, agent = ({k: luck.choice(v) for k, v in keys.items()} for keys in CHOICES.values())
        try:
            check_combination(ModelConfig(**model), AgentConfig(**agent))
        except ValueError:
            continue
        return model, AgentConfig(**agent)


def allows_factored_actions(model, agent):
    return not not_for_factored_actions(ModelConfig(**model), agent)


def random_batch(task, steps, generator, bootstraps, uneven):
    rows = steps * task.agents

    def floats(*shape):
        return generator.standard_normal(shape, np.float32)

    def observations():
        shape = (rows, *task.observation_shape)
        if task.pixels:
            return generator.integers(256, size=shape, dtype="u1")
        values = floats(*shape)
        if task.table:
            is_used = generator.random((rows, task.actions, 1)) < generator.random((rows, 1, 1))
            values[:, task.table_indices] *= is_used
        return values

    action = generator.integers(task.edges[:-1], task.edges[1:], (rows, len(task.edges) - 1))
    masks = generator.random((2, rows, task.actions)) < 0.5
    masks[:, np.arange(rows)[:, None], action] = True
    batch = Batch(observations(), action.reshape(rows, *task.action_shape), floats(rows))
    if uneven:
        batch = batch._replace(alive=generator.random(rows) < 0.7)
    if bootstraps:
        discount = np.float32(0.9) * (generator.random(rows) < 0.8)
        batch = batch._replace(discount=discount, next_observation=observations())
        batch = batch._replace(state=floats(steps, 7), next_state=floats(steps, 7))
    if bootstraps and uneven:
        weight = generator.random(steps, np.float32)
        batch = batch._replace(mask=masks[0], next_mask=masks[1], weight=weight)
    return batch


def assert_learn_alike(task, model, config, uneven, backend=KERNELS):
    found = []
    for own in (backend, TORCH):
        network = random_network(task, own, **model)
        learner, generator = make_learner(network, config, own), np.random.default_rng(1)
        network.noise.generator = learner.target.noise.generator = np.random.default_rng(2)
        errors = []
        for count in (1, 3):
            batch = random_batch(task, 5 * count, generator, config.learner == "replay", uneven)
            errors.append(learner.update(batch, count, START))
        state = learner.get_state()
        found.append([state["online"], state["target"] or {}, state["optimizer"], errors])
        found[-1] += [state["loss_sum"], network.q_values(batch.observation)]
    torch.testing.assert_close(*found, atol=3e-5, rtol=2e-3)


@pytest.mark.parametrize("case", range(120))
def test_kernels_learn_as_the_module_does_under_random_switches(case):
    model, config = random_switches(case)
    agents = 3 if case % 3 == 0 or config.mixer != "independent" else 1
    task = TaskSpec((200 if case % 5 == 0 else 5,), "float32", 4, agents, state_size=7)
    assert_learn_alike(task, model, config, uneven=case % 2 == 0)


@pytest.mark.parametrize(
    "case", [case for case in range(120) if allows_factored_actions(*random_switches(case))]
)
def test_kernels_learn_factored_actions_as_the_module_does(case):
    model, config = random_switches(case)
    agents = 3 if case % 3 == 0 or config.mixer != "independent" else 1
    task = TaskSpec((5,), "float32", 9, agents, state_size=7, branches=(3, 2, 4))
    assert_learn_alike(task, model, config, uneven=case % 2 == 0)


@pytest.mark.parametrize("case", range(60))
def test_kernels_learn_rows_as_the_module_does(case):
    model, config = random_switches(case)
    agents = 3 if config.mixer != "independent" else 1
    task = TaskSpec((15,), "float32", 4, agents, state_size=7, table=((1, 9), (10, 14)))
    rows = {"torso": "rows", "dueling_hidden": None}
    assert_learn_alike(task, model | rows, config, uneven=case % 2 == 0)


@pytest.mark.parametrize("case", range(40))
def test_kernels_learn_ordered_actions_as_the_module_does(case):
    model, config = random_switches(case)
    agents = 3 if config.mixer != "independent" else 1
    parts = {"actions": 14, "ordered_parts": (2, 7)}
    if allows_factored_actions(model, config):
        parts = {"actions": 9, "ordered_parts": (2, 7), "branches": (2, 7)}
    task = TaskSpec((5,), "float32", agents=agents, state_size=7, **parts)
    assert_learn_alike(task, model, config, uneven=case % 2 == 0)


def test_those_switches_reach_the_fused_kernel_and_autograd_alike():
    fused = []
    for model, config in map(random_switches, range(120)):
        task = TaskSpec((5,), "float32", 4, state_size=7)
        learner = make_learner(random_network(task, KERNELS, **model), config)
        fused.append(isinstance(learner, FusedLearner))
    assert 30 < sum(fused) < 90


@pytest.mark.parametrize(
    "backend", [KERNELS, Backend(kernel_layers=False)], ids=["ours", "torch's"]
)
@pytest.mark.parametrize(
    ("shape", "model"),
    [
        ((2, 6, 6), {}),
        ((3, 37, 42), {"torso": "nature", "pixel_mean": 87, "noisy": True}),
        ((4, 28, 28), {"torso": "small", "torso_norm": True, "dueling": True, "dueling_hidden": 9}),
        ((2, 27, 52), {"torso": "der", "torso_norm": True}),
        ((2, 13, 16), {"torso": "impala"}),
        ((7, 10, 10), {"torso": "minatar", "torso_norm": True, "distribution": "c51"}),
    ],
    ids=str,
)
def test_with_convolutions_too(shape, model, backend):
    task = TaskSpec(shape, "uint8", 3, pixels=True)
    config = AgentConfig(
        optimizer="sgd", double="dueling" in model, target="soft", learning_rate=0.02
    )
    assert_learn_alike(task, {"hidden": (8,)} | model, config, True, backend)


@pytest.mark.parametrize("sprites", [0, 3, 1200])
def test_skipping_the_background_changes_no_output_and_keeps_the_gradient(sprites):
    generator, task = np.random.default_rng(0), TaskSpec((2, 46, 44), "uint8", 3, pixels=True)
    screens = np.tile(generator.integers(256, size=(2, 46, 44), dtype="u1"), (9, 1, 1, 1))
    for screen in screens:
        screen.flat[generator.integers(screen.size, size=sprites)] = 255
    differs = find_foreground(screens, 8, 4).differs
    assert (differs.any(), differs.all()) == (sprites > 0, sprites == 1200)
    batch, found = Batch(screens, np.arange(9) % 3, normal(9)), []
    for backend in (TORCH, KERNELS):
        network = random_network(task, backend, torso="small", pixel_mean=87, hidden=(8,))
        learner = make_learner(
            network, AgentConfig(learner="online", optimizer="sgd", learning_rate=0.1)
        )
        before = learner.optimizer.flat_params.clone()
        learner.update(batch, 1, START)
        found.append(learner.optimizer.flat_params - before)
    torch.testing.assert_close(*found, atol=1e-6, rtol=1e-3)
    alone = np.concatenate([network.q_values(screen[None]) for screen in screens])
    np.testing.assert_array_equal(network.q_values(screens), alone)


def test_a_rows_q_values_do_not_depend_on_the_rows_beside_it():
    network = random_network(TaskSpec((300,), "float32", 3), hidden=(70, 9), layer_norm=True)
    observations = normal(23, 300)
    alone = np.concatenate([network.q_values(row[None]) for row in observations])
    np.testing.assert_array_equal(network.q_values(observations), alone)


def test_only_a_listed_objective_with_listed_options_has_a_kernel():
    network = random_network(TaskSpec((5,), "float32", 4))
    options = {"backup": Partial(losses.greedy_backup, double=True), "loss": losses.huber}
    assert kernel_for(network, Partial(losses.td, **options))[:2] == (True, True)
    for other in (
        Partial(lambda *arguments, **options: losses.td(*arguments, **options), **options),
        Partial(losses.td, **options | {"loss": torch.abs}),
        Partial(losses.td, **options, weight=2),
        Partial(losses.td, **options | {"backup": Partial(print, double=True)}),
    ):
        assert kernel_for(network, other) is None
