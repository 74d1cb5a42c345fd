"""qsweep deletes only what it wrote, and a folder holds the old result or the new one."""

import errno
import json
import shutil
from itertools import count
from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from qsweep import QsweepError, UserError
from qsweep.files import digest
from qsweep.pipeline.outputs.manifest import NAME as MANIFEST
from qsweep.pipeline.outputs.paths import EXPORT_MARK, Outputs
from tests.helpers import command, read_json, run_stages, tiny, write_params

CHANGED = {"agent.gamma": 0.5, "train.seeds": [0, 2], "render.format": "gif"}


def results():
    return {name: data for name, data in files_in(Path("outputs")).items() if name[0] != "."}


def test_a_users_files_stay_and_a_stale_export_is_named(caplog):
    out = run_stages(tiny())
    old_policy = digest((out / "train/seed-0/policy.safetensors").read_bytes())
    theirs = [
        *("train/seed-1-best/keep.txt", "train/seed-1/policy.onnx", "train/seed-0.tgz"),
        *("train/episodes.csv", "train/.partial-notes", "evaluate/routes.csv"),
        "rollouts/seed-0-episode-0-slowed.mp4",
    ]
    for name in theirs:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("mine")
    Path("exported.onnx").write_text(EXPORT_MARK + old_policy)
    Path("unrelated.onnx").write_text("mine")
    run_stages(tiny(changes=CHANGED))
    assert [(out / name).read_text() for name in theirs] == ["mine"] * len(theirs)
    assert (
        not {"train/seed-1/policy.safetensors", "rollouts/seed-0-episode-0.mp4"} & results().keys()
    )
    stale = [message.split()[0] for message in caplog.messages if "is stale" in message]
    assert stale == ["exported.onnx"]


def test_an_index_cannot_make_qsweep_delete_elsewhere():
    out = run_stages(tiny())
    (out / "rollouts" / MANIFEST).unlink()  # The index then stands in for it.
    (out / "rollouts/index.json").write_text(json.dumps({"videos": ["../train/curves.csv"]}))
    qsweep.render(tiny(changes={"render.episodes": 0}))
    assert (out / "train/curves.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("stage", [qsweep.train, qsweep.evaluate, qsweep.render])
def test_a_failure_at_any_write_leaves_the_old_result_whole(stage, error, monkeypatch):
    quick = {"evaluate.max_episode_steps": 2, "train.eval_every_steps": 0}
    run_stages(tiny(changes=quick))
    config = tiny(changes=quick | CHANGED)
    if stage is not qsweep.train:
        qsweep.train(config)
    before, replace = results(), Path.replace
    for failing in count(step=3 if stage is qsweep.evaluate else 1):
        calls = count()

        def faulty(source, destination, calls=calls, failing=failing):
            if "history" not in destination.parts and next(calls) == failing:
                raise error
            return replace(source, destination)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", faulty)
            try:
                stage(config)
                break
            except (QsweepError, KeyboardInterrupt):
                assert results() == before
    assert failing > 5 and results() != before


@pytest.mark.parametrize(
    "setting", ["train.warm_start=missing", "agent.batch_size=1e9", "train.seeds=[7]"]
)
def test_a_refused_run_changes_nothing(setting):
    run_stages(tiny())
    write_params(tiny(changes={"env.baseline_episodes": 5, "agent.replay_steps": 1e9}))
    Path("outputs/train/seed-7").write_text("in the way")
    before = results()
    command("run", "-S", setting, code=2)
    assert results() == before


def test_a_bad_warm_start_from_the_same_folder_is_kept():
    policy = qsweep.train(tiny()).policies[0]
    before = results()
    with pytest.raises(UserError, match="warm_start"):
        qsweep.train(tiny(changes={"train.warm_start": str(policy), "model.hidden": [9]}))
    assert results() == before


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("run", "train/params.json"),
        ("run", "evaluate/metrics.json"),
        ("train", "train/seed-1/policy.safetensors"),
        ("environment-setup", "environment/environment.json"),
        ("environment-setup", "stage-inputs/train.json"),
        ("sweep", "sweep/trials.csv"),
        ("benchmark -S benchmark.agents.dqn={}", "benchmark/scores.csv"),
    ],
)
def test_a_file_that_qsweep_did_not_write_is_refused_before_any_training(arguments, name):
    write_params(tiny())
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text("{}")
    command(*arguments.split(), "--out", ".", code=2)
    assert Path(name).read_text() == "{}"
    assert not list(Path().glob(".qsweep/results/*"))


def test_files_in_the_way_of_later_commands_are_refused_too():
    run_stages(tiny())
    theirs = [
        "outputs/rollouts/seed-0-episode-1.mp4",
        "outputs/compare/intervals.png",
        "policy.onnx",
    ]
    for path in map(Path, theirs):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    write_params(tiny(changes={"render.episodes": 2}))
    command("render-rollouts", code=2)
    command("compare", "outputs", code=2)
    command("export", "outputs/train/seed-0/policy.safetensors", code=2)
    assert {Path(name).read_text() for name in theirs} == {"mine"}


@pytest.mark.parametrize("name", ["model.onnx", "policy.onnx"])
def test_an_export_replaces_no_file_but_an_earlier_export(name):
    policy = qsweep.train(tiny()).policies[0]
    Path(name).write_text("mine")
    command("export", policy, *({name} - {"policy.onnx"}), code=2)
    assert Path(name).read_text() == "mine"


def test_a_folder_without_a_manifest_has_the_same_files_of_its_own():
    config = tiny("maze", {"evaluate.conditions.short": {"evaluate.episodes": 1}})
    outputs = Outputs(run_stages(config))
    search = {"trials": 2, "seeds": [5], "test_seeds": [6], "strategy": "fixed"}
    grid = {"agents": {"a": {}, "b": {"agent.gamma": 0.5}}, "seeds": [0]}
    qsweep.sweep(tiny(changes={"sweep": search}), workers=1)
    qsweep.benchmark(tiny(changes={"benchmark": grid}), workers=1)
    folders = [manifest.parent for manifest in outputs.root.glob(f"*/{MANIFEST}")]
    assert len(folders) == 6
    for folder in folders:
        written = set(filter(Path.is_file, folder.rglob("*")))
        (folder / "notes.txt").write_text("mine")
        assert set(outputs.own_files(folder)) == written
        (folder / MANIFEST).unlink()
        assert set(outputs.own_files(folder)) == written


def test_a_manifest_cannot_make_qsweep_delete_elsewhere():
    out = run_stages(tiny())
    elsewhere = ["../train/curves.csv", str((out / "train/params.json").absolute())]
    content = read_json(out / "rollouts" / MANIFEST)
    content["files"] |= dict.fromkeys(elsewhere)
    (out / "rollouts" / MANIFEST).write_text(json.dumps(content))
    qsweep.render(tiny(changes={"render.episodes": 0}))
    assert (out / "train/curves.csv").exists() and (out / "train/params.json").exists()


def test_a_manifest_that_has_outlived_its_files_claims_none():
    qsweep.train(tiny())
    for file in Path("outputs/train").glob("[a-z]*.*"):
        file.unlink()
    Path("outputs/train/curves.csv").write_text("mine")
    with pytest.raises(UserError, match="would be overwritten"):
        qsweep.train(tiny())
    assert Path("outputs/train/curves.csv").read_text() == "mine"


def test_results_that_were_copied_without_their_manifest_are_still_qsweeps():
    before = qsweep.train(tiny(), "a").policies[0].read_bytes()
    qsweep.train(tiny(changes=CHANGED), "b")
    shutil.copytree("b/train", "a/train", ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    assert qsweep.train(tiny(changes={"train.seeds": [0]}), "a").policies[0].read_bytes() == before


def test_a_damaged_file_of_stage_inputs_does_not_stop_training():
    run_stages(tiny())
    Path("outputs/stage-inputs/train.json").write_text("")
    assert qsweep.train(tiny()).policies
