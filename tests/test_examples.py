"""Each example runs, is swept and is compared, on a small budget."""

import shutil
from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.benchmark.cells import cells_of
from tests.pipeline.helpers import CHECKOUT, TINY, run_stages

EXAMPLES = CHECKOUT / "examples"
SMALL_SWEEP = {"sweep.trials": 2, "sweep.seeds": [5], "sweep.test_seeds": [6]}


@pytest.mark.parametrize("params", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example(params, tmp_path, monkeypatch):
    for file in EXAMPLES.glob(f"{params.stem}.*"):
        assert len(file.read_text().splitlines()) < 25
        shutil.copy(file, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    config = qsweep.load_config(params, overrides=TINY | SMALL_SWEEP)
    run_stages(config, "start")
    result = qsweep.sweep(config, workers=1)
    assert [trial["state"] for trial in result.trials] == ["COMPLETE"] * 2

    (key,) = config.sweep.space
    changed = qsweep.load_config(params, overrides=TINY | {key: result.trials[1][key]})
    run_stages(changed, "changed")
    assert key in qsweep.compare("start", "changed").differing_params
    start, other = (Path(out, "train/curves.csv").read_text() for out in ("start", "changed"))
    assert start != other


@pytest.mark.parametrize("params", sorted(EXAMPLES.glob("studies/*")), ids=lambda path: path.stem)
def test_every_cell_of_a_study_has_valid_params(params):
    config = qsweep.load_config(params)
    assert len(cells_of(config)) == len(config.benchmark.agents) * len(config.benchmark.tasks)
