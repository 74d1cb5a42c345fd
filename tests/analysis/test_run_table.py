import json
import shutil

import qsweep
from tests.helpers import FIXTURES, command, tiny


def test_it_lists_runs_trials_and_cells_with_what_differs(monkeypatch):
    assert "Nothing has been tried" in command("runs")
    scores = []
    for gamma, experiment in ((0.5, "calm-moth"), (0.6, ""), (0.7, "")):
        monkeypatch.setenv("DVC_EXP_NAME", experiment)
        qsweep.train(config := tiny(changes={"agent.gamma": gamma}))
        scores.append(qsweep.evaluate(config).iqm["return"].value)
    qsweep.train(config, "unscored")
    search = {
        "trials": 2,
        "seeds": [100],
        "test_seeds": [200],
        "space": {"agent.gamma": {"choices": [0.1]}},
    }
    study = {"agents": {"wide": {"model.hidden": [9]}}, "seeds": [0]}
    config = tiny(changes={"agent.gamma": 0.7, "sweep": search, "benchmark": study})
    scores += [None, *(trial["value"] for trial in qsweep.sweep(config, workers=1).trials)]
    scores.append(qsweep.benchmark(config, workers=1).scores[0]["score"])

    table = qsweep.runs().to_pandas()
    assert [row["score"] for row in json.loads(command("runs", "--json"))] == scores
    assert table["kind"].tolist() == ["run"] * 4 + ["trial", "trial", "cell"]
    assert table["agent.gamma"].tolist() == [0.5, 0.6, 0.7, 0.7, 0.7, 0.1, 0.7]
    assert [column for column in table if "." in column] == ["model.hidden", "agent.gamma"]
    lines = command("runs").splitlines()
    assert "dvc exp calm-moth" in lines[1] and "replaced" in lines[2] and "outputs" in lines[3]
    assert lines[7].endswith("model.hidden=[9]") and "gamma=0.7" in lines[-1]


def test_a_sweep_that_another_has_replaced_is_found_where_it_is_kept():
    for gamma in (0.1, 0.2):
        space = {"agent.gamma": {"choices": [gamma]}}
        search = {"trials": 2, "seeds": [100], "test_seeds": [200], "space": space}
        qsweep.sweep(tiny(changes={"sweep": search}), workers=1)
    rows = qsweep.runs().rows
    kept = f"outputs/sweeps/{rows[0]['name'].split()[-1]}"
    assert [row["folder"] for row in rows] == [kept, kept, "outputs", "outputs"]


def test_it_finds_the_folders_of_earlier_releases():
    shutil.copytree(FIXTURES, "old")
    rows = qsweep.runs().rows
    assert {row["kind"] for row in rows} == {"run", "trial", "cell"}
    assert all(row["folder"].startswith("old/") for row in rows)
