"""Divergence, failing environments, too little memory and wrong policy files."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import qsweep
from qsweep import QsweepError, UserError
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.stages.environment_setup import environment_setup
from qsweep.pipeline.task.streams import TRAINING_EPISODES, stream
from qsweep.pipeline.task.task import make_task
from tests.helpers import FIXTURES, read_json, rows, tiny
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name

TROUBLED = {"env.id": "tests.troubles:Troubled"}
POLICY = FIXTURES / "v1/train/seed-0/policy.safetensors"


def test_a_diverged_seed_is_reported_counted_as_random_and_harms_no_other(caplog):
    first_episode = TRAINING_EPISODES[int(stream(1, "episodes").random() * len(TRAINING_EPISODES))]
    troubled = TROUBLED | {"env.kwargs": {"trouble": "huge", "seeds": [first_episode]}}
    tracked = {"tracking.enabled": True, "tracking.experiment": "lost", "tracking.run_name": "run"}
    add_empty_store(Path())
    training = qsweep.train(tiny(changes=troubled | tracked))
    assert list(training.policies) == [0]
    assert f"seed 1 at step {training.diverged[1]}" in caplog.text
    alone = qsweep.train(tiny(changes=troubled | {"train.seeds": [0]}), "alone")
    assert training.policies[0].read_bytes() == alone.policies[0].read_bytes()

    evaluation = qsweep.evaluate(tiny(changes=troubled))
    metrics = read_json("outputs/evaluate/metrics.json")
    random = metrics["random_return"]
    assert (metrics["seeds"], metrics["diverged_seeds"]) == (2, 1)
    on_its_episodes = float(rows("outputs/evaluate/baselines.csv")[1]["return"])
    assert evaluation.by_seed[1]["return"] == on_its_episodes != evaluation.by_seed[0]["return"]
    assert metrics["return"]["mean"] == (evaluation.by_seed[0]["return"] + on_its_episodes) / 2
    assert "count at the random policy's score: 1" in caplog.text
    survivor = float(rows(alone.curves)[-1]["eval_return"])
    assert survivor != random
    curve_end = (survivor + random) / 2
    assert float(rows("outputs/evaluate/learning-curve.csv")[-1]["return"]) == curve_end
    page = (evaluation.folder / "report.html").read_text().partition("<polyline")
    ticks = re.findall(r'd="M\d+ ([\d.]+)H\d+"/><text[^>]*>([\d.]+)<', page[0])
    value_at = np.poly1d(np.polyfit(*np.array(ticks, float).T, deg=1))
    last_height = float(re.search(r',([\d.]+)"', page[2])[1])
    assert value_at(last_height) == pytest.approx(curve_end, abs=0.05)

    client = client_of(Path())
    runs = runs_by_name(client, "lost")
    stand_in = random_score(make_task(tiny(changes=troubled)))["return"]
    assert history(client, runs["run"], "eval_return")[-1] == (200, (survivor + stand_in) / 2)
    assert runs["seed 0: run"].info.status == "FINISHED"
    assert runs["seed 1: run"].info.status == "FAILED"
    assert runs["seed 1: run"].data.tags["diverged_at_step"] == str(training.diverged[1])


def test_when_every_seed_diverges_it_is_an_error_and_old_policies_and_scores_go():
    qsweep.train(tiny())
    qsweep.evaluate(tiny())
    config = tiny(changes={"agent.learning_rate": 1e30, "agent.optimizer": "sgd"})
    with pytest.raises(QsweepError, match=r"Every seed diverged \(seed 0 at step .*seed 1") as end:
        qsweep.train(config)
    assert end.value.exit_code == 1
    assert not list(Path("outputs").rglob("*.safetensors"))
    assert not list(Path("outputs").rglob("*.html"))
    with pytest.raises(UserError, match="every seed diverged"):
        qsweep.evaluate(config)


@pytest.mark.parametrize(
    ("trouble", "message"), [("raises", "failed: ZeroDivisionError"), ("nan", "returned NaN")]
)
def test_a_failing_environment_is_named_as_the_cause(trouble, message):
    with pytest.raises(QsweepError, match=f"environment .*Troubled {message}"):
        qsweep.train(tiny(changes=TROUBLED | {"env.kwargs.trouble": trouble}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.id": "Pendulum-v1", "env.wrappers": ["gymnasium.wrappers:ClipAction"]}, "unbounded"),
        ({"env.id": "CartPol-v1"}, "Did you mean.*CartPole"),
        ({"env.id": "nowhere:Game-v0"}, "No module named 'nowhere'"),
        ({"env.kwargs.gravty": 1}, "gravty"),
    ],
)
def test_an_unusable_environment_is_refused_at_setup(changes, message):
    with pytest.raises(UserError, match=message):
        environment_setup(tiny(changes=changes))


def test_a_run_that_cannot_fit_is_refused_with_the_key_to_lower():
    periods = dict.fromkeys(["train.log_every_steps", "train.eval_every_steps"], 1e12)
    config = tiny(changes={"agent.replay_steps": 1e13, "train.total_steps": 1e13, **periods})
    with pytest.raises(UserError, match=r"about [\d,.]+ GB of memory.*Lower agent\.replay_steps"):
        qsweep.train(config)
    assert not Path("outputs").exists()


def test_a_warm_start_takes_each_seeds_weights_and_its_own_schedules():
    earlier = qsweep.train(tiny(), "earlier")
    warm = {"train.warm_start": "earlier/train/seed-{seed}/policy.safetensors"}
    idle = qsweep.train(tiny(changes=warm | {"agent.warmup_steps": 1000}), "idle")
    for seed in (0, 1):
        assert idle.policies[seed].read_bytes() == earlier.policies[seed].read_bytes()
    further = qsweep.train(tiny(changes=warm))
    assert further.policies[0].read_bytes() != earlier.policies[0].read_bytes()
    schedules = [
        [(row["epsilon"], row["learning_rate"]) for row in rows(training.curves)]
        for training in (earlier, further)
    ]
    assert schedules[0] == schedules[1]
    with pytest.raises(UserError, match="is not the one that model describes"):
        qsweep.train(tiny(changes=warm | {"model.hidden": [9]}))
    with pytest.raises(UserError, match="There is no policy file earlier/train/seed-7/"):
        qsweep.train(tiny(changes=warm | {"train.seeds": [0, 7]}))


def edited_policy(edit):
    with safetensors.safe_open(POLICY, "np") as file:
        description = json.loads(file.metadata()["qsweep"])
    edit(description)
    metadata = {"qsweep": json.dumps(description)}
    safetensors.numpy.save_file(safetensors.numpy.load_file(POLICY), "edited.st", metadata)
    return "edited.st"


@pytest.mark.parametrize("length", [0, 5, 200, -1])
def test_a_truncated_policy_is_refused_by_name(length):
    Path("cut.st").write_bytes(POLICY.read_bytes()[:length])
    with pytest.raises(UserError, match=r"cut\.st is damaged"):
        qsweep.load_policy("cut.st")


def test_other_files_and_newer_policies_are_refused_by_name():
    safetensors.numpy.save_file({"weight": np.zeros(3)}, "foreign.st")
    with pytest.raises(UserError, match=r"foreign\.st is damaged, or not a qsweep policy"):
        qsweep.load_policy("foreign.st")
    with pytest.raises(UserError, match=r"edited\.st has policy format version 99"):
        qsweep.load_policy(edited_policy(lambda about: about.update(version=99)))
    with pytest.raises(UserError, match=r"weights in edited\.st do not fit"):
        qsweep.load_policy(edited_policy(lambda about: about["model"].update(hidden=[3])))


def test_a_policy_for_another_environment_is_refused():
    with pytest.raises(UserError, match="is a policy for CartPole-v1, not for qsweep/RoomMaze"):
        qsweep.train(tiny("maze", {"train.warm_start": str(POLICY)}))
    with pytest.raises(UserError, match="are for CartPole-v1, not for qsweep/RoomMaze"):
        qsweep.evaluate(tiny("maze"), shutil.copytree(FIXTURES / "v1", "outputs"))


def test_stored_files_never_choose_what_is_imported(monkeypatch, tmp_path):
    Path("planted.py").write_text("open('imported', 'w').close()\n")
    monkeypatch.syspath_prepend(tmp_path)
    policy = edited_policy(lambda about: about["model"].update(torso="planted:Torso"))
    with pytest.raises(UserError, match="needs the torso planted:Torso"):
        qsweep.load_policy(policy)
    with pytest.raises(UserError, match="needs the torso planted:Torso"):
        qsweep.train(tiny(changes={"train.warm_start": policy}))
    params = shutil.copytree(FIXTURES / "v1", Path("outputs")) / "train/params.json"
    params.write_text(params.read_text().replace('"torso": "auto"', '"torso": "planted:Torso"'))
    with pytest.raises(UserError, match=r"need model\.torso: planted:Torso"):
        qsweep.evaluate(tiny())
    assert not Path("imported").exists()


def test_a_missing_damaged_or_newer_train_folder_is_refused():
    with pytest.raises(UserError, match="First run `qsweep train`"):
        qsweep.evaluate(tiny())
    summary = shutil.copytree(FIXTURES / "v1", Path("outputs")) / "train/summary.json"
    for text, message in [
        ('{"format_version": 99}', "newer than this qsweep"),
        ("{", "is damaged"),
    ]:
        summary.write_text(text)
        with pytest.raises(UserError, match=message):
            qsweep.render(tiny())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"hidden": [8]', '"hidden": [65536, 65536]'),
        ('"observation_shape": [4]', '"observation_shape": [4000000000]'),
        ('"shape": [4]', '"shape": [40000, 100000]'),
        ('"Discrete", "n": 2', '"MultiDiscrete", "n": [99999, 99999]'),
    ],
)
def test_a_small_policy_file_that_describes_a_huge_network_is_refused(old, new):
    path = qsweep.train(tiny(changes={"train.seeds": [0]})).policies[0]
    with safetensors.safe_open(path, "np") as file:
        description = file.metadata()["qsweep"].replace(old, new)
    assert new in description
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), "huge", {"qsweep": description})
    with pytest.raises(qsweep.UserError, match="does not fit its 58 weights"):
        qsweep.load_policy("huge")
