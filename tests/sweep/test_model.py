"""The race's axes, moves, model and costs, against values worked by hand or in closed form."""

import numpy as np
import pytest

import qsweep
from qsweep.pipeline.config.space import Choices, read_space
from qsweep.pipeline.sweep import axes
from qsweep.pipeline.sweep.cost import multiply_adds
from qsweep.pipeline.sweep.points import Points
from qsweep.pipeline.sweep.race import surrogate
from qsweep.pipeline.sweep.race.moves import Moves
from qsweep.pipeline.sweep.race.surrogate import Embedding, Surrogate
from qsweep.pipeline.task.task import make_task
from tests.sweep.tiny import tiny

SPACE = {
    "agent.gamma": {"low": 0.9, "high": 0.999},
    "agent.learning_rate": {"low": 0.00123, "high": 0.00127, "log": True},
    "agent.batch_size": {"low": 7, "high": 1234, "log": True},
    "agent.n_step": {"low": 1, "high": 21, "step": 5},
    "agent.epsilon.start": {"low": 0.1, "high": 0.7, "step": 0.2},
    "agent.epsilon.end": {"low": 0.0, "high": 0.05},
    "agent.epsilon.schedule": {"choices": ["constant", "cosine"]},
    "model.hidden": {"choices": [[64, 64], [16], [256]]},
    "env.kwargs.offset": {"low": -5.5, "high": -1.5},
    "train.total_steps": {"low": 35, "high": 999, "log": True},
}


@pytest.mark.parametrize(
    ("key", "value", "place"),
    [
        ("agent.gamma", 0.99, [0.5]),
        ("agent.gamma", 1, [1.5]),
        ("agent.gamma", {"start": 0.9, "end": 0.99}, [0.5]),
        ("agent.n_step", 6, [0.25]),
        ("model.hidden", [64, 64], [0.5]),
        ("model.hidden", [32], [0.25]),
        ("agent.epsilon.schedule", "cosine", [0, 0.5**0.5]),
    ],
)
def test_a_values_place(key, value, place):
    assert axes.coordinates(key, read_space(SPACE)[key], value) == pytest.approx(place)


def lies_in(dimension, value):
    if isinstance(dimension, Choices):
        return value in dimension.values
    steps = (value - dimension.low) / (dimension.step or 1)
    is_on_a_step = dimension.step is None or steps == pytest.approx(round(steps))
    is_in_range = dimension.low <= value <= dimension.high
    return is_in_range and is_on_a_step and type(value) is type(dimension.low)


def test_no_move_leaves_the_space_even_from_a_start_outside_it():
    points = Points(tiny(sweep__space=SPACE, agent__gamma=1, agent__batch_size=4096))
    moves = Moves(points)
    random = np.random.default_rng(0)
    leader = points.start()
    reached = moves.screening() + moves.screening(4)
    for _ in range(25):
        near = list(moves.near([leader, points.start()], reached[:5], random))
        leader = near[random.integers(len(near))]
        reached += near
    for point in reached:
        assert all(lies_in(points.space[key], value) for key, value in point.items()), point
        assert ("agent.epsilon.end" in point) == (point["agent.epsilon.schedule"] == "cosine")
    assert all(len({str(point.get(key)) for point in reached}) > 1 for key in SPACE)


def test_a_schedule_among_gammas_choices_is_screened():
    schedule = {"start": 0.9, "end": 0.99, "fraction": 0.5}
    space = SPACE | {"agent.gamma": {"choices": [0.5, schedule]}}
    screened = Moves(Points(tiny(sweep__space=space, agent__gamma=schedule))).screening()
    assert [point["agent.gamma"] for point in screened[:2]] == [schedule, 0.5]


def test_the_model_is_the_textbook_gaussian_process(monkeypatch):
    for name, only in (("ROUGHNESS", (1, 1)), ("NOISES", 0.3), ("SEED_VARIANCES", 0.2)):
        monkeypatch.setattr(surrogate, name, [only])
    embedding = Embedding(read_space({"env.kwargs.x": {"low": 0.0, "high": 1.0}}))
    runs, seeds, targets = [0.1, 0.5, 0.5, 0.9], [1, 1, 2, 1], np.array([-1, 1, 0.5, 0])
    asked, under_way = [0.3, 0.5], [0.35]

    def points(values):
        return [{"env.kwargs.x": value} for value in values]

    def kernel(left, right):
        gaps = np.subtract.outer(left, right)
        return 1 / (1 + 0.5 * gaps**2) + 0.05 * (gaps == 0) + 1

    def covariance(places, seeds):
        same_seed = np.equal.outer(seeds, seeds)
        return kernel(places, places) + 0.3 * np.eye(len(places)) + 0.2 * same_seed

    weights = np.linalg.solve(covariance(runs, seeds), targets)
    later = covariance(runs + under_way, [*seeds, 3])
    later[-1, -1] -= 0.2
    cross = kernel(runs + under_way, asked)
    variances = 2.05 - (cross * np.linalg.solve(later, cross)).sum(0)
    model = Surrogate(embedding, points(runs), seeds, targets)
    means, spreads = model.predict(points(asked), points(under_way))
    assert means == pytest.approx(kernel(asked, runs) @ weights, abs=1e-6)
    assert spreads**2 == pytest.approx(variances * (targets @ weights + 1) / 5)


def test_a_runs_cost_by_hand():
    overrides = {"model.hidden": [10], "train.total_steps": 8000, "agent.batch_size": 32}
    task = make_task(qsweep.load_config(preset="general", overrides=overrides))
    forward = (4 + 1) * 10 + (10 + 1) * 3
    assert multiply_adds(task) == 18_000 * (200_000 + forward) + 1000 * 32 * forward * 4
