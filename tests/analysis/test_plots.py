from pathlib import Path

import pytest

from qsweep.errors import UserError
from qsweep.pipeline.analysis import plots
from qsweep.pipeline.outputs.train_folder import read_curves


def test_curves_skip_unmeasured_rows_and_outlive_a_seed_that_stopped():
    path = Path("curves.csv")
    path.write_text("seed,step,score\n0,10,1\n0,15,\n0,20,3\n0,30,5\n1,10,3\n1,20,9\n1,30,nan\n")
    figure = plots.learning_curves({"dqn": read_curves(path)}, "score", baselines={"random": 0.5})
    curve, baseline = figure.axes[0].lines
    assert curve.get_xydata().tolist() == [[10, 2], [20, 6], [30, 5]]
    assert list(baseline.get_ydata()) == [0.5, 0.5]


def test_names_stay_text_and_pictures_repeat():
    name = r"_cost $\nosuch^$"
    for file in ("a.png", "b.png"):
        rows = [{"seed": 0, "step": 1, "score": 2}]
        figure = plots.learning_curves({name: rows, "empty": []}, "score", title=name)
        plots.save(figure, Path(file))
    assert [text.get_text() for text in figure.legends[0].texts] == [name]
    assert Path("a.png").read_bytes() == Path("b.png").read_bytes()


def test_a_damaged_curves_file_is_named():
    Path("curves.csv").write_text("seed,step\n0,oops\n")
    with pytest.raises(UserError, match=r"curves\.csv"):
        read_curves(Path("curves.csv"))
