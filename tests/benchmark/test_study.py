"""`qsweep benchmark`, on runs of a moment."""

import re
import shutil
import subprocess
from pathlib import Path

import ale_py  # noqa: F401 (It registers its games.)
import gymnasium
import pytest

import qsweep
from benchmarks.kills import files_in
from benchmarks.race_kills import sweep_through
from qsweep.pipeline.analysis.statistics import Scale, from_random_to_best
from qsweep.pipeline.benchmark.cells import cells_of, with_tasks
from qsweep.pipeline.benchmark.summary import Outcome
from qsweep.pipeline.benchmark.tuning import has_keys_to_tune, sweep_config
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.evaluation.baselines import Baseline
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.training.trainer import Trainer
from tests.helpers import CHECKOUT, command, read_json, rows, tiny, write_params
from tests.runs.on_ray import on_ray
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name

AWKWARD = r"[Q(λ)] <b>_$x^$ & 5% | #1 \input{x}"
AGENTS = {"dqn": {}, AWKWARD: {"agent.n_step": 3}}
TASKS = {"pole": {}, "[lake]": {"env.id": "FrozenLake-v1", "evaluate.episodes": 9}}
TROUBLED = {"env.id": "tests.troubles:Troubled", "env.kwargs.from_seed": 2**20}


def study(agents=AGENTS, tasks=TASKS, seeds=(0, 1), tune=False, **changes):
    section = {"agents": agents, "tasks": tasks, "seeds": list(seeds), "tune": tune}
    return tiny(changes={"benchmark": section, **changes})


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return out, qsweep.benchmark(study(), out, workers=1)


@pytest.fixture
def trained(monkeypatch):
    runs, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self: runs.append(self) or run(self))
    return runs


def test_a_cell_is_the_preset_then_the_task_then_the_agent():
    task = {"preset": "maze", "agent.gamma": 0.5, "agent": {"n_step": 2}}
    (cell,) = cells_of(study({"a": {"agent": {"epsilon": {"end": 0.3}, "n_step": 4}}}, {"t": task}))
    changes = {"agent.gamma": 0.5, "agent.n_step": 4, "agent.epsilon.end": 0.3}
    expected = qsweep.load_config(preset="maze", overrides=changes)
    assert (cell.config.agent, cell.config.env) == (expected.agent, expected.env)
    agent, task = (
        {"env": {"kwargs": {"b": 2}}, "agent": None},
        {"env.kwargs.a": 1, "agent.n_step": 2},
    )
    (cell,) = cells_of(study({"a": agent}, {"t": task}))
    assert (cell.config.env.kwargs, cell.config.agent.n_step) == ({"a": 1, "b": 2}, 2)
    assert [cell.name for cell in cells_of(study(tasks={}))][:1] == ["dqn on CartPole-v1"]


@pytest.mark.parametrize(
    "file", sorted(CHECKOUT.glob("examples/studies/*.yaml")), ids=lambda file: file.stem
)
def test_the_example_studies_load(file):
    config = qsweep.load_config(file)
    last = list(config.benchmark.tasks)[-1]
    assert {cell.task for cell in cells_of(with_tasks(config, [last]))} == {last}
    assert all(
        cell.config.env.id.startswith(("MinAtar/", "qsweep/")) or gymnasium.spec(cell.config.env.id)
        for cell in cells_of(config)
    )


def test_a_score_is_what_evaluate_gives_and_compare_reads_the_scores(unbroken):
    out, result = unbroken
    config = tiny(changes=TASKS["[lake]"] | AGENTS[AWKWARD])
    for task, own in (("[lake]", config), ("pole", tiny(changes=AGENTS[AWKWARD]))):
        qsweep.train(own)
        assert qsweep.evaluate(own).iqm["return"] == result.table[task][AWKWARD]
    assert len(result.to_pandas()) == len(rows(out / "benchmark/scores.csv")) == 8
    assert list(qsweep.compare(out / "benchmark/scores.csv").agents) == list(AGENTS)


def test_the_report_stands_alone_and_names_stay_text(unbroken):
    folder = unbroken[0] / "benchmark"
    page = (folder / "report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("<img") == 5 and "too few seeds (2)" in page and "cannot tell" in page
    assert "&lt;b&gt;_$x^$ &amp; 5%" in page and "<b>_" not in page
    lines = (folder / "table.md").read_text().splitlines()[:5]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {5}
    assert r"\input{" not in (folder / "table.tex").read_text()
    pdfs = [file.read_bytes() for file in folder.glob("*.pdf")]
    assert len(pdfs) == 4 and all(
        data.startswith(b"%PDF") and b"Type3" not in data for data in pdfs
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_latex_table_compiles(unbroken):
    shutil.copy(unbroken[0] / "benchmark/table.tex", "table.tex")
    paper = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    Path("paper.tex").write_text(paper)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout


def test_scales():
    assert list(map(from_random_to_best(10, [5, 30]), [5, 10, 30])) == [-0.25, 0, 1]
    assert from_random_to_best(10, [5, 30], sign=-1)(5) == -1
    assert from_random_to_best(10, [2, 10]) == Scale(10, 8)
    assert from_random_to_best(10, [10])(10) == 0


@pytest.mark.slow
def test_a_kill_and_two_workers_change_no_file(unbroken, tmp_path):
    write_params(study())
    sweep_through(1, ["benchmark"], tmp_path, workers=[1, 2])
    assert files_in(Path("outputs/benchmark")) == files_in(unbroken[0] / "benchmark")


@pytest.mark.slow
def test_ray_changes_no_file(unbroken):
    write_params(study())
    on_ray("benchmark")
    assert files_in(Path("outputs/benchmark")) == files_in(unbroken[0] / "benchmark")


def test_only_what_is_new_is_trained_and_mlflow_groups_the_runs(unbroken, trained):
    shutil.copytree(unbroken[0], "outputs")
    add_empty_store(Path())
    tasks = {"pole": {"reference": {"random": 5, "human": 25}}}
    tracked = {"tracking.enabled": True, "tracking.run_name": "study"}
    result = qsweep.benchmark(study(AGENTS | {"twin": {}}, tasks, [0, 1, 2], **tracked), workers=1)
    assert [run.seed for run in trained] == [2, 2]
    iqm = result.table["pole"]["twin"].value
    assert result.comparison.agents["dqn"].estimates["iqm"].value == pytest.approx((iqm - 5) / 20)
    client = client_of(Path())
    runs = runs_by_name(client, "benchmark")
    assert len(runs) == 1 + 3 + 9 and {run.info.status for run in runs.values()} == {"FINISHED"}
    seed, cell = runs["seed 2: twin on pole"], runs["twin on pole"]
    assert seed.data.tags["mlflow.parentRunId"] == cell.info.run_id
    assert "mlflow.parentRunId" not in cell.data.tags and "verdict" in runs["study"].data.tags
    model = client.get_logged_model(
        client.get_run(seed.info.run_id).outputs.model_outputs[0].model_id
    )
    assert model.params["agent"] == "twin"
    assert {x.key: x.value for x in model.metrics}["final_return"] == seed.data.metrics[
        "final_return"
    ]
    assert (seed.data.params["agent"], seed.data.params["task"]) == ("twin", "pole")
    assert cell.data.metrics["final_return"] == iqm
    assert [step for step, _ in history(client, cell, "Returns/pole")] == [80, 160, 200]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_cell_that_fails_or_diverges_costs_no_other_its_result(unbroken, workers):
    broken = TROUBLED | {"env.kwargs.trouble": "raises"}
    huge = TROUBLED | {"env.kwargs.trouble": "huge", "agent.loss": "mse"}
    crash = {"model.torso": "tests.troubles:Brittle"}
    write_params(study({"dqn": {}}, {"broken": broken, "huge": huge, "pole": {}, "crash": crash}))
    said = command("benchmark", "--workers", workers, code=1)
    assert "dqn on broken: seeds 0, 1 failed" in said and "the simulator broke" in said
    assert (
        "crash: seeds 0, 1 failed, scoring as random play or worse. Training failed: RuntimeError"
        in said
    )
    assert "dqn on huge: seeds 0, 1 diverged" in said
    scores, record = rows("outputs/benchmark/scores.csv"), read_json("outputs/benchmark/study.json")
    assert scores[4:6] == [
        row | {"failed": "0"} for row in rows(unbroken[0] / "benchmark/scores.csv")[:2]
    ]
    assert [row["failed"] for row in scores] == list("11000011")
    assert (float(scores[2]["score"]) + float(scores[3]["score"])) / 2 == record["cells"][1][
        "random_return"
    ]
    assert "2 run(s) of dqn on broken failed" in str(qsweep.compare("outputs/benchmark/scores.csv"))


def test_a_failed_run_counts_as_the_worst_or_as_random_play():
    random = Baseline({seed: {"return": score} for seed, score in enumerate([40, 44, 90])})
    run = RunRecord(seed=0, status="finished", step=1, policy=b"", curve=[], scores={"return": 80})
    outcome = Outcome(None, None, {"random": random}, records=[run], failures={1: "", 2: ""})
    assert outcome.counted == {0: 80, 1: 44, 2: 80}


def test_tuning_leaves_alone_what_an_agent_sets():
    pinned = dict.fromkeys(("agent.gamma", "agent.learning_rate", "agent.epsilon.start"), 0.5)
    agents = {"a": {"agent.epsilon.steps": 9}, "b": pinned | {"agent.epsilon.schedule": "constant"}}
    by_steps, baseline = cells_of(study(agents, {}))
    assert "agent.epsilon.fraction" not in sweep_config(by_steps).sweep.space
    assert has_keys_to_tune(by_steps) and not has_keys_to_tune(baseline)


def test_every_agent_gets_the_same_sweep_on_other_seeds_and_keeps_its_own_keys(trained):
    space = {
        "agent.learning_rate": {"choices": [0.1, 0.01]},
        "agent.gamma": {"choices": [0.5, 0.6]},
    }
    sweep = {"sweep": {"trials": 3, "seeds": [100], "space": space}}
    agents = {"dqn": {}, "myopic": {"agent.gamma": 0.1}}
    result = qsweep.benchmark(study(agents, {"pole": {}}, [0], True, **sweep), workers=1)
    assert [run.seed for run in trained] == [100] * 6 + [0, 0]
    assert {run.task.config.agent.gamma for run in trained[3:6]} == {0.1}
    cells = read_json("outputs/benchmark/study.json")["cells"]
    for cell, run in zip(cells, trained[6:], strict=True):
        assert run.task.config == with_values(run.task.config, cell["tuned"])
    assert [list(cell["tuned"]) for cell in cells] == [sorted(space), ["agent.learning_rate"]]
    assert "One seed gives no interval" in str(result)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": {}, "tasks": {}}, "There is no study"),
        ({"agents": {"a": {}, "b": {"agent.dubble": True}}}, "b on pole: .*mean agent.double"),
        (
            {"tasks": {"a": {}, "b": {"env.id": "tests.envs.others:Unbounded"}}},
            "dqn on b: .*unbounded",
        ),
        ({"tasks": {"a": {"preset": "mase"}}}, "Did you mean maze"),
        ({"tasks": {"a": {"train.seeds": [1]}}}, "train.seeds cannot be set"),
        ({"agents": {"a": {"env.id": "Acrobot-v1"}}}, "env.id belongs to a task"),
        ({"agents": {"dqn": {}, "DQN": {}}}, "only in case"),
        ({"agents": {"a\nb": {}}}, "on one line"),
        ({"tasks": {"a": {"reference": [1, 2]}}}, "reference must be two scores"),
        ({"tasks": {"a": {"reference": {"random": 0, "human": 1}}, "b": {}}}, "reference or none"),
        ({"seeds": [100], "tune": True}, r"share \[100\]"),
        ({"seeds": range(1000), "agents": dict.fromkeys("abcdefghijk")}, "limit is 20,000"),
    ],
)
def test_a_mistake_in_any_cell_is_refused_before_any_training(changes, message, trained):
    with pytest.raises(qsweep.UserError, match=message):
        qsweep.benchmark(study(**changes), workers=1)
    assert not trained
