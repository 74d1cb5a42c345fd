"""A score is shown only with the policy, params and environment that produced it."""

import shutil
from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from qsweep import UserError
from qsweep.files import digest
from tests.helpers import FIXTURES, read_json, run_stages, tiny
from tests.tracking.stores import add_empty_store, client_of, runs_by_name

OTHER_REWARD = {"env.kwargs.sutton_barto_reward": True}


def scored(out, changes=None):
    qsweep.train(tiny(changes=changes), out)
    return qsweep.evaluate(tiny(changes=changes), out)


def test_scores_and_videos_name_what_made_them():
    out = run_stages(tiny())
    policy = digest((out / "train/seed-0/policy.safetensors").read_bytes())
    for folder in ("evaluate", "rollouts"):
        record = read_json(out / folder / "provenance.json")
        assert record["policies"]["0"] == policy
        assert record["conditions"].keys() == {"env.id", "step_cap", "package.gymnasium"}


def train_beside_old_scores(changes):
    """Training deletes them, but `dvc checkout` may put them back."""
    shutil.copytree("a/evaluate", "kept")
    qsweep.train(tiny(changes=changes), "a")
    shutil.copytree("kept", "a/evaluate", dirs_exist_ok=True)


STALE = {
    "trained again": lambda: train_beside_old_scores({"agent.learning_rate": 1e-7}),
    "another seed": lambda: train_beside_old_scores({"train.seeds": [0, 1, 2]}),
    "policy replaced": lambda: shutil.copy("b/train/seed-0/policy.safetensors", "a/train/seed-0"),
    "folder copied": lambda: shutil.copytree("b/evaluate", "a/evaluate", dirs_exist_ok=True),
    "table edited": lambda: Path("a/evaluate/seeds.csv").write_text(
        "seed,diverged,return\n0,0,500\n1,0,500\n"
    ),
    "record deleted": lambda: Path("a/evaluate/provenance.json").unlink(),
}


@pytest.mark.parametrize("how", STALE)
def test_stale_scores_are_refused_until_they_are_renewed(how):
    scored("a")
    scored("b", {"agent.gamma": 0.5})
    STALE[how]()
    with pytest.raises(UserError, match=r"are stale.*`qsweep evaluate --out a`"):
        qsweep.compare("a", "b")
    qsweep.evaluate(tiny(), "a")
    said = "is not the policy that the params trained" in str(qsweep.compare("a", "b"))
    assert said == (how == "policy replaced")


def test_a_table_that_a_spreadsheet_has_saved_is_not_stale():
    evaluation, table = scored("a"), Path("a/evaluate/seeds.csv")
    lines = [f"{seed};0;{one['return']:.7f}" for seed, one in evaluation.by_seed.items()]
    table.write_text("\ufeff" + "\r\n".join(["seed;diverged;return", *lines]).replace(".", ","))
    found = qsweep.compare("a").agents["a"].estimates["iqm"].value
    assert found == pytest.approx(evaluation.iqm["return"].value)


def test_scores_of_version_1_are_read_with_a_warning():
    assert "does not record which policies" in str(qsweep.compare(FIXTURES / "v1"))


@pytest.mark.parametrize(
    ("changes", "said"),
    [(OTHER_REWARD, "sutton_barto_reward true"), ({"evaluate.max_episode_steps": 5}, "step_cap 5")],
)
def test_other_conditions_get_a_folder_of_their_own_and_a_warning_by_the_verdict(changes, said):
    out = run_stages(tiny())
    before = {name: files_in(out / name) for name in ("evaluate", "rollouts")}
    folder = qsweep.evaluate(tiny(changes=changes)).folder
    (video,) = qsweep.render(tiny(changes=changes))
    assert before == {name: files_in(out / name) for name in before}
    assert video.parent.name == folder.name.replace("evaluate", "rollouts")
    verdict = str(qsweep.compare(out, folder)).split("\n\n")[2]
    assert " against " in verdict and f"different environments: {said}" in verdict.replace(
        "env.kwargs.", ""
    )


def test_another_cap_takes_the_main_folder_while_that_is_free():
    qsweep.train(tiny())
    for _ in range(2):
        evaluation = qsweep.evaluate(tiny(changes={"evaluate.max_episode_steps": 5}))
        assert evaluation.folder == Path("outputs/evaluate")


def test_folders_from_different_games_are_not_pooled_or_judged_in_silence():
    scored("a")
    scored("b", OTHER_REWARD)
    assert "different environments" in qsweep.compare("a", "b").matchups["b"].warning


def test_mlflow_keeps_other_conditions_out_of_trainings_run():
    add_empty_store(Path())
    tracked = {"tracking.enabled": True, "tracking.run_name": "run", "train.seeds": [0]}
    plain = scored("outputs", tracked)
    other = qsweep.evaluate(tiny(changes=tracked | OTHER_REWARD))
    runs = runs_by_name(client_of(Path()), "CartPole-v1")
    apart = runs[f"run, under {other.folder.name.removeprefix('evaluate-')}"].data
    assert runs["run"].data.metrics["final_return"] == plain.iqm["return"].value
    assert apart.metrics["final_return"] == other.iqm["return"].value != plain.iqm["return"].value
    assert apart.tags["conditions.env.kwargs.sutton_barto_reward"] == "True"
    assert runs["seed 0: run"].data.tags["policy_digest"]
