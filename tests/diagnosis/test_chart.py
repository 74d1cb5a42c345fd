import math

import pytest

from qsweep.pipeline.diagnosis.chart import chart_of


def points(text):
    return [tuple(map(float, point.split(","))) for point in text.split()]


def test_lines_bands_and_baselines_lie_at_their_ticks():
    returns = {0: (0, 0, 0), 1000: (0, 20, 100)}
    rows = [
        {"seed": seed, "step": step, "return": value}
        for step, values in returns.items()
        for seed, value in enumerate(values)
    ]
    chart = chart_of(rows, {"return": "mine", "absent": "none"}, {"random": 60}, is_log=False)
    x, y = dict(chart.x_ticks), dict(chart.y_ticks)
    ((line, band),) = chart.lines.values()
    assert points(line)[1:] == [(x["0"], y["0"]), (x["1k"], y["40"])]
    assert points(band)[1:3] == [(x["1k"], y["0"]), (x["1k"], y["100"])]
    assert chart.levels == {"random": y["60"]}
    assert y["100"] < y["0"]


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("values", [[0], [5, 5], [-3, 0, 1e-9, 1e30], [1, math.nan], [0.1, 10]])
def test_any_values_give_a_chart_with_ticks(values, is_log):
    rows = [{"step": step + 1, "loss": value} for step, value in enumerate(values)]
    chart = chart_of(rows, {"loss": "loss"}, {}, is_log)
    assert chart.x_ticks and chart.y_ticks
    assert all(math.isfinite(sum(point)) for point in points(" ".join(chart.lines["loss"])))


def test_powers_of_ten_are_evenly_spaced_and_nothing_finite_is_no_chart():
    rows = [{"step": 1, "loss": 0.1}, {"step": 2, "loss": 10}]
    y = dict(chart_of(rows, {"loss": "loss"}, {}, is_log=True).y_ticks)
    assert y["0.1"] - y["1"] == pytest.approx(y["1"] - y["10"], abs=0.2)
    assert chart_of([{"step": 1, "loss": math.nan}], {"loss": "loss"}, {}, True) is None
