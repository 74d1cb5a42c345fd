"""Each example runs, resumes after a kill, is swept and is compared, on a small budget."""

import shutil
from pathlib import Path

import pytest

import qsweep
from qsweep.pipeline.benchmark.cells import cells_of
from tests.helpers import CHECKOUT, TINY, interrupted, run_stages

EXAMPLES = CHECKOUT / "examples"
SMALL_SWEEP = {"sweep.trials": 2, "sweep.seeds": [5], "sweep.test_seeds": [6]}
OFTEN = {"resets": {"agent.plugins.0.kwargs.every": 4}}


@pytest.mark.slow
@pytest.mark.parametrize("params", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example(params, tmp_path, monkeypatch):
    for file in EXAMPLES.glob(f"{params.stem}.*"):
        assert len(file.read_text().splitlines()) < 40
        shutil.copy(file, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    small = TINY | OFTEN.get(params.stem, {})
    config = qsweep.load_config(params, overrides=small | SMALL_SWEEP)
    run_stages(config, "start")
    if config.agent.plugins:
        interrupted(config, at_step=120, out="killed")
        assert (
            qsweep.train(config, "killed").curves.read_text()
            == Path("start/train/curves.csv").read_text()
        )
    result = qsweep.sweep(config, workers=1)
    assert [trial["state"] for trial in result.trials] == ["COMPLETE"] * 2

    (key,) = config.sweep.space
    changed = qsweep.load_config(params, overrides=small | {key: result.trials[1][key]})
    run_stages(changed, "changed")
    (differing,) = qsweep.compare("start", "changed").differing_params
    assert key.startswith(differing)
    start, other = (Path(out, "train/curves.csv").read_text() for out in ("start", "changed"))
    assert start != other


@pytest.mark.parametrize("params", sorted(EXAMPLES.glob("studies/*")), ids=lambda path: path.stem)
def test_every_cell_of_a_study_has_valid_params(params):
    config = qsweep.load_config(params)
    assert len(cells_of(config)) == len(config.benchmark.agents) * len(config.benchmark.tasks)
