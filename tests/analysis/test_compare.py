import json
import os
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from qsweep.errors import UserError
from qsweep.files import digest, write_csv, write_json
from qsweep.pipeline.analysis.compare import compare
from qsweep.pipeline.cli.result_commands import compare_command
from qsweep.pipeline.outputs.provenance import Provenance

DOPAMINE = os.environ.get("QSWEEP_DOPAMINE_DATA")


def trained(
    name, scores, *, gamma=0.99, task="CartPole-v1", first_seed=0, diverged=(), model=(), choices=()
):
    folder, by_seed = Path(name), dict(enumerate(scores, first_seed))
    params = {
        "env": {"id": task},
        "agent": {"gamma": gamma},
        "train": {"seeds": list(by_seed)},
        "model": dict(model),
    }
    write_json(folder / "train/params.json", params)
    write_csv(
        folder / "evaluate/seeds.csv",
        ["seed", "diverged", "return", "length"],
        (
            {"seed": seed, "diverged": int(seed in diverged), "return": score, "length": 2 * score}
            for seed, score in by_seed.items()
        ),
    )
    summary = {"format_version": 2, "seeds": [], "choices": dict(choices)}
    write_json(folder / "train/summary.json", summary)
    Provenance(params_digest=digest(params), policies={}, conditions={}, returns=by_seed).write(
        folder / "evaluate"
    )
    write_csv(
        folder / "train/curves.csv",
        ["seed", "step", "loss", "eval_return"],
        (
            {"seed": seed, "step": 1000 * step, "eval_return": score * step / 4}
            for seed, score in by_seed.items()
            for step in range(5)
        ),
    )
    return folder


def listed(*rows, header="agent,task,seed,score", name="scores.csv"):
    Path(name).write_text("\n".join([header, *rows]))
    return name


def reference(*rows):
    return listed(*rows, header="task,random,human", name="reference.csv")


@pytest.fixture
def poor_and_good():
    return trained("poor", [90, 100, 110, 120, 9]), trained("good", [500] * 4 + [480], gamma=0.9)


def test_folders_get_a_verdict_and_their_differing_params(poor_and_good):
    comparison = compare(*poor_and_good)
    result = comparison.to_dict()
    assert result["agents"]["poor"]["iqm"] == {"value": 100, "low": 9, "high": 120, "tied": 0}
    assert result["differing_params"] == {"agent.gamma": {"poor": 0.99, "good": 0.9}}
    assert result["comparisons"][0]["iqm_difference"]["value"] == 400
    assert "good against poor: better" in str(comparison)
    assert "agent.gamma" in comparison.table()


@pytest.mark.parametrize(
    ("chosen", "shown"), [((4, 4), None), ((12, 12), 12), ((4, 12), "auto")], ids=str
)
def test_auto_is_compared_as_the_value_that_all_of_an_agents_folders_chose(chosen, shown):
    folders = [
        trained(
            f"left/{seed}",
            [1],
            first_seed=seed,
            model={"history": "auto"},
            choices={"model.history": history},
        )
        for seed, history in enumerate(chosen)
    ]
    differing = compare(*folders, trained("set", [1, 2], model={"history": 4})).differing_params
    assert differing == ({"model.history": {"left": shown, "set": 4}} if shown else {})


def test_lower_can_be_better_and_any_agent_the_baseline(poor_and_good):
    comparison = compare(*poor_and_good, metric="length", maximize=False, baseline="good")
    assert comparison.agents["poor"].estimates["iqm"].value == 200
    assert comparison.matchups["poor"].verdict.word == "better"
    assert comparison.matchups["poor"].probability_of_improvement.value == 1


def test_the_command_prints_json_and_draws(poor_and_good):
    app = typer.Typer()
    app.command()(compare_command)
    result = CliRunner().invoke(app, ["poor", "good", "--json"], catch_exceptions=False)
    out = Path("outputs/compare")
    assert json.loads(result.stdout) == json.loads((out / "comparison.json").read_text())
    drawn = {picture.stem for picture in out.glob("*.png")}
    assert drawn == {"intervals", "improvement", "profiles", "curves-CartPole-v1"}


def test_pictures_of_an_earlier_comparison_do_not_linger():
    for name in ("improvement.png", "curves-Pong.png", "mine.png"):
        write_json(Path("out", name), "")
    write_json(
        Path("out/comparison.json"),
        {"agents": {}, "pictures": ["improvement.png", "curves-Pong.png"]},
    )
    compare(listed("a,pong,0,1"), out="out")
    left = {picture.name for picture in Path("out").glob("*.png")}
    assert left == {"intervals.png", "profiles.png", "mine.png"}


def test_folders_with_the_same_params_pool_their_seeds_and_tasks():
    comparison = compare(
        trained("dqn/a", [1, 2]),
        trained("dqn/b", [3], first_seed=2),
        trained("dqn/c", [4, 5], task="Acrobot-v1"),
        trained("x", [1, 2], gamma=0.9),
        trained("y", [1, 2], gamma=0.9, task="Acrobot-v1"),
    )
    assert list(comparison.agents) == ["dqn", "x+y"]
    assert comparison.agents["dqn"].seeds == {"Acrobot-v1": 2, "CartPole-v1": 3}


def test_a_rerun_is_not_more_evidence_and_clashing_names_are_told_apart():
    first, second = trained("a/outputs", [1, 2]), trained("b/outputs", [1, 2])
    comparison = compare(first, second, first)
    assert list(comparison.agents) == ["a/outputs", "b/outputs"]
    assert "given twice" in str(comparison)


def test_a_folder_is_told_apart_from_a_listed_agent():
    comparison = compare(trained("dqn", [1]), listed("dqn,CartPole-v1,0,5"))
    assert list(comparison.agents) == ["dqn (folder)", "dqn"]


def test_diverged_seeds_count_and_are_named():
    comparison = compare(trained("run", [20, 500], diverged=[0]))
    assert comparison.agents["run"].estimates["mean"].value == 260
    assert "1 of 2 seeds diverged (0)" in str(comparison)


def test_scores_are_normalised_on_the_tasks_that_all_have():
    scores = listed(
        *("a,pong,0,0", "a,pong,0.0,0", "a,golf,0,80", "a,chess,0,1", "a,solo,0,1"),
        *("b,pong,0,20", "b,golf,0,60", "b,chess,0,1"),
    )
    comparison = compare(scores, reference=reference("Pong,-20,20", "golf,100,60", "solo,0,1"))
    assert comparison.tasks == ["golf", "pong"]
    assert comparison.agents["a"].estimates["iqm"].value == 0.5
    assert comparison.agents["b"].estimates["optimality_gap"].value == 0
    for warning in ("1 repeated row", "b has no score: solo", "not list them: chess", "one seed"):
        assert warning in str(comparison)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["a,pong,0,1", "a,pong,00,2"], {}, "line 3: a on pong already has the score 1"),
        (["a,pong,0,1", "b,golf,0,2"], {}, "No task has scores from every agent"),
        (["a,pong,0,1", "A,pong,1,2"], {}, "differ only in case"),
        (["a,pong,0,1e300"], {}, "beyond"),
        (["a,pong,0,1"], {"baseline": "b"}, "none of the agents: a"),
        (["a,pong,0,1"], {"reference": "nowhere.csv"}, "Could not read nowhere.csv"),
        (["a,pong,0,1"], {"reference": "r.csv", "maximize": False}, "cannot be minimized"),
        ([f"agent {n},pong,0,1" for n in range(41)], {}, "at most 40"),
    ],
)
def test_mistakes_are_explained(rows, options, message):
    with pytest.raises(UserError, match=message):
        compare(listed(*rows), **options)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["golf,0,1"], "has none of the tasks"),
        (["pong,1,1"], "same random and human"),
        (["pong,0,1", "pong,0,2"], "line 3: pong is listed earlier"),
    ],
)
def test_a_bad_reference_is_explained(rows, message):
    with pytest.raises(UserError, match=message):
        compare(listed("a,pong,0,1"), reference=reference(*rows))


def test_an_unfinished_or_damaged_folder_is_explained():
    folder = trained("run", [1])
    with pytest.raises(UserError, match="no column speed"):
        compare(folder, metric="speed")
    (folder / "train/params.json").write_text("[]")
    with pytest.raises(UserError, match="damaged"):
        compare(folder)
    (folder / "evaluate/seeds.csv").unlink()
    with pytest.raises(UserError, match="qsweep evaluate"):
        compare(folder)


@pytest.mark.skipif(not DOPAMINE, reason="QSWEEP_DOPAMINE_DATA is not set")
def test_the_published_atari_figures():
    agents = compare(
        Path(DOPAMINE, "dopamine_final_scores.csv"),
        reference=Path(DOPAMINE, "atari_reference_scores.csv"),
    ).agents
    iqms = {name: round(summary.estimates["iqm"].value, 3) for name, summary in agents.items()}
    assert iqms == {"dqn": 0.754, "rainbow": 1.693}


def side(name, base, columns="{task},{seed},{score}"):
    cells = [
        {"name": name, "task": "Hill", "seed": seed, "score": base + seed} for seed in range(4)
    ]
    return "".join(columns.format(**one) + "\n" for one in cells)


def test_other_usual_column_names_and_a_file_for_each_side_give_the_same_result():
    both = "".join(side(*one, "{name},{task},{seed},{score}") for one in (("a", 10), ("b", 20)))
    Path("ours.csv").write_text("agent,task,seed,score\n" + both)
    Path("theirs.csv").write_text("Algorithm,Env ID,run,return\n" + both)
    Path("a.csv").write_text("task,seed,score\n" + side("a", 10))
    Path("b.csv").write_text("game,seed,mean_reward\n" + side("b", 20))
    expected = compare("ours.csv")
    assert expected.matchups["b"].verdict.word == "better"
    assert compare("theirs.csv") == compare("a.csv", "b.csv") == expected


def test_files_of_one_name_are_told_apart_by_their_folders_and_need_no_task():
    for name, base in (("a", 10), ("b", 20)):
        Path(name).mkdir()
        Path(name, "scores.csv").write_text("seed,score\n" + side(name, base, "{seed},{score}"))
    assert list(compare("a/scores.csv", "b/scores.csv").agents) == ["a/scores", "b/scores"]
    row = {"agent": "+double", "task": "Hill", "seed": 0, "score": 1}
    write_csv(Path("ours.csv"), list(row), [row])
    assert compare("a/scores.csv", "ours.csv", baseline="+double").tasks == ["Hill"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '#{"t_start": 0.0, "env_id": "Hill"}\nr,l,t\n10.0,10,0.1\n',
            "one run's training episodes",
        ),
        (
            "who,where,rng,points\na,b,0,1\n",
            "no column score, seed.*It has: who, where, rng, points",
        ),
        ("seed,return,reward\n0,1,2\n", "return or reward could each be the score"),
        ("variant,task,seed,score\na,t,0,1\na,t,1,1\nb,t,2,9\n", "column variant sorts the rows"),
    ],
)
def test_a_file_that_holds_no_clear_final_scores_says_what_it_holds(content, message):
    Path("scores.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        compare("scores.csv")
