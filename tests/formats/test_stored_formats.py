"""Files that earlier releases wrote, which must keep opening. `v1` is qsweep 0.1.0's."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import qsweep
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.outputs.train_folder import CURVE_COLUMNS
from qsweep.pipeline.policy.policy_file import is_same_policy
from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.tracking.labels import params_read
from tests.helpers import FIXTURES, command, read_json, rows, tiny, with_earlier_defaults
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name, saved_view
from tests.training.toys import toy

POLICIES = FIXTURES / "v1/policies"
EXPECTED = read_json(POLICIES / "expected.json")


@pytest.fixture
def stored():
    return shutil.copytree(FIXTURES / "v1", Path("v1"))


def test_a_params_file(stored):
    config = qsweep.load_config(stored / "params.yaml")
    assert (config.env.id, config.model.hidden) == ("CartPole-v1", (8,))
    assert (config.agent.gamma, config.agent.adam_epsilon) == (0.995, 1e-8)
    assert (config.train.seeds, config.train.total_steps) == ((0, 1), 200)


def test_a_policy(stored):
    policy = qsweep.load_policy(stored / "train/seed-0/policy.safetensors")
    observation = [0.1, -0.2, 0.03, 0.4]
    assert policy.q_values(observation) == pytest.approx([-0.0814446, 0.5139296], abs=1e-5)
    assert (policy.act(observation), policy.act(observation, mask=[1, 0])) == (1, 0)
    with pytest.raises(qsweep.UserError, match="CartPole-v1"):
        policy.act([0.1, 0.2])


@pytest.mark.parametrize("name", EXPECTED)
def test_each_kind_of_policy_gives_the_q_values_that_it_gave(name):
    (kind, team), expected = name.split("/"), EXPECTED[name]
    policy = qsweep.load_policy(POLICIES / f"{kind}.safetensors", team=team, torso=toy("OwnTorso"))
    numbers = (np.arange(3 * np.prod(expected["shape"])) * 37 % 251).reshape(3, *expected["shape"])
    found = policy.batch_q_values(numbers if expected["dtype"] == "uint8" else numbers / 125 - 1)
    np.testing.assert_allclose(found, expected["q_values"], atol=5e-3 if kind == "bf16" else 1e-5)


def test_a_policy_keeps_its_encoder_and_its_first_action():
    policy = qsweep.load_policy(POLICIES / "scaled-dict.safetensors")
    observation = {"action_mask": np.int8([0, 1, 1]), "speed": np.float32([5, 10]), "where": 1}
    encoded = [[-1, -1, 1, 0, 1, -1, 1, 1]]
    np.testing.assert_array_equal(policy.q_values(observation), policy.batch_q_values(encoded)[0])
    assert qsweep.load_policy(POLICIES / "first-action.safetensors").act([0, 0], [1, 0]) == -1


def test_a_train_folder(stored):
    evaluation = qsweep.evaluate(qsweep.load_config(stored / "params.yaml"), stored)
    returns = {seed: metrics["return"] for seed, metrics in evaluation.by_seed.items()}
    assert returns == {0: 12, 1: 26 / 3}  # Seed 0 alone still has the episodes that it had.


def test_resume_state(stored):
    state = Checkpoints(stored / "resume").load()
    assert (state["step"], state["streams"], state["batch"]) == (40, [{"state": 2**100}], None)
    np.testing.assert_array_equal(state["weights"], np.float32([[0.5, -1.25]]), strict=True)
    np.testing.assert_array_equal(state["replay"].array, np.uint8([[1, 2, 3, 0]]), strict=True)
    assert (state["replay"].written, state["replay"].unsettled) == (3, 1)


def test_scores(stored):
    (agent,) = qsweep.compare(stored).to_dict()["agents"].values()
    assert agent["iqm"]["value"] == 11.5


def test_a_sweep(stored):
    best = qsweep.load_config(stored / "sweep/best.yaml")
    command("promote", "--out", stored)
    assert qsweep.load_config() == best
    command("promote", "--out", stored, "--trial", 2)
    trial = rows(stored / "sweep/trials.csv")[2]
    assert qsweep.load_config().agent.gamma == float(trial["agent.gamma"])
    command("report", "--out", stored)
    page = (stored / "sweep/report.html").read_text()
    assert "The starting params won" in page and "scored 100.0; up to" in page


def test_an_outbox(stored):
    shutil.copytree(stored / "outbox-v1", ".qsweep/outbox-v1")
    add_empty_store(Path())
    command("sync", "--redirect")
    client = client_of(Path())
    run = runs_by_name(client, "CartPole-v1")["seed 0: stored"]
    assert run.info.status == "FINISHED"
    assert history(client, run, "updates") == [(40, 6), (80, 16)]
    (row,), _ = saved_view(client, "CartPole-v1", "Runs and sweeps, best first")
    assert row.info.run_name == "stored"
    assert len(client.get_run(run.info.run_id).outputs.model_outputs) == 1


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0", "0.4.0", "0.4.0-gru"])
def test_stored_params_still_train_the_same_bits(release):
    assert qsweep.verify(FIXTURES / release)


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_a_run_that_was_kept_goes_on_as_if_it_had_never_stopped(release, caplog):
    """These wrote versions 2 and 3 of policies, and 3 and 4 of resume state."""
    old = shutil.copytree(FIXTURES / release, Path("old"))
    shutil.move(old / "resume", old / ".qsweep/resume")
    config = qsweep.load_config(old / "train/params.json", overrides={"tracking.enabled": False})
    assert qsweep.evaluate(config, old).by_seed[0]["return"] > 0
    caplog.set_level("INFO")
    longer = {"train.total_steps": 300, "train.keep_state": False, "model.value_min": None}
    policies = [
        qsweep.train(with_values(config, longer | more), out).policies[0].read_bytes()
        for out, more in (("unbroken", {}), ("continued", {"train.continue_from": "old"}))
    ]
    assert policies[0] == policies[1]
    assert "goes on from step 200" in caplog.text


@pytest.mark.parametrize("release", ["0.2.0", "0.4.0-gru"])
def test_the_steps_of_a_replay_are_recovered_from_its_sums(release):
    """These wrote versions 2 and 4 of resume state, with returns of 3 steps at half their size."""
    old = shutil.copytree(FIXTURES / release, Path("old"))
    shutil.move(old / "resume", old / ".qsweep/resume")
    longer = {"tracking.enabled": False, "train.total_steps": 300, "train.keep_state": False}
    config = qsweep.load_config(old / "train/params.json", overrides=longer)
    unbroken, continued = (
        qsweep.train(with_values(config, more), out).to_pandas()[CURVE_COLUMNS].to_numpy(float)
        for out, more in (("unbroken", {}), ("continued", {"train.continue_from": "old"}))
    )
    np.testing.assert_allclose(continued, unbroken, rtol=1e-5)


def test_a_joint_action_of_many_combinations_stays_joint(caplog):
    """This has version 2 of the params and 4 of policies, in which no action was factored."""
    old = shutil.copytree(FIXTURES / "joint-actions", Path("old"))
    shutil.move(old / "resume", old / ".qsweep/resume")
    policy = qsweep.load_policy(old / "train/seed-0/policy.safetensors")
    assert policy.q_values([2, 4, 1]).shape == (75,)
    assert policy.act([2, 4, 1]).tolist() == [4, 1, 1]
    unversioned = tiny("general", {"env.id": toy("Lock")})
    assert qsweep.evaluate(unversioned, old).by_seed[0]["return"] == pytest.approx(4 / 3)
    config = qsweep.load_config(old / "params.yaml")
    again = qsweep.train(config).policies[0].read_bytes()
    assert is_same_policy((old / "train/seed-0/policy.safetensors").read_bytes(), again)
    caplog.set_level("INFO")
    longer = {"train.total_steps": 300, "train.continue_from": "old"}
    qsweep.train(with_values(config, longer), "continued")
    assert "goes on from step 200" in caplog.text


def test_a_run_of_a_users_environment_whose_checkpoint_held_its_variables(monkeypatch, caplog):
    """This has version 5 of resume state, and the identity that went with it."""
    old = shutil.copytree(FIXTURES / "own-environment", Path("old"))
    shutil.move(old / "resume", old / ".qsweep/resume")
    shutil.move(old / "tally.py", "tally.py")
    monkeypatch.syspath_prepend(Path.cwd())
    config = qsweep.load_config(old / "train/params.json", overrides={"tracking.enabled": False})
    assert qsweep.compare(old).agents and qsweep.verify(old)
    assert qsweep.evaluate(config, old).folder == old / "evaluate"
    caplog.set_level("INFO")
    longer = {"train.total_steps": 300, "train.keep_state": False}
    policies = [
        qsweep.train(with_values(config, longer | more), out).policies[0].read_bytes()
        for out, more in (("unbroken", {}), ("continued", {"train.continue_from": "old"}))
    ]
    assert policies[0] == policies[1]
    assert "goes on from step 200" in caplog.text


def test_scores_with_the_first_version_of_provenance():
    (agent,) = (comparison := qsweep.compare(FIXTURES / "0.2.0")).to_dict()["agents"].values()
    assert (
        agent["iqm"]["value"]
        == read_json(FIXTURES / "0.2.0/evaluate/metrics.json")["return"]["iqm"]
    )
    assert not any("record" in warning for warning in comparison.warnings)


def test_a_race_and_a_benchmark_of_0_3_0():
    old = shutil.copytree(FIXTURES / "0.3.0", Path("old"))
    command("promote", "--out", old)
    assert qsweep.load_config() == qsweep.load_config(old / "sweep/best.yaml")
    command("report", "--out", old)
    assert "A race of" in (old / "sweep/report.html").read_text()
    cells = read_json(old / "benchmark/study.json")["cells"]
    agents = qsweep.compare(old / "benchmark/scores.csv").agents
    assert [agents[cell["agent"]].estimates["iqm"].value for cell in cells] == [
        cell["iqm"]["value"] for cell in cells
    ]


def test_the_changelogs_keys_give_a_short_file_the_defaults_of_0_4_0():
    Path("params.yaml").touch()
    now = params_read(make_task(with_earlier_defaults("params.yaml", {})))
    then = qsweep.load_config(FIXTURES / "0.4.0/defaults.json")
    assert now == params_read(make_task(then))


def test_a_sweep_of_0_5_0():
    """This has version 3 of a sweep's records and of the params."""
    old = shutil.copytree(FIXTURES / "0.5.0", Path("old"))
    command("promote", "--out", old)
    assert qsweep.load_config() == qsweep.load_config(old / "sweep/best.yaml")
    command("report", "--out", old)
    winner = read_json(old / "sweep/result.json")["winner"]
    assert f"rial {winner}" in (old / "sweep/report.html").read_text()


def test_a_policy_of_0_5_0_still_reads_four_flags_by_part():
    """This has version 5 of policies. Its action has two parts of two values."""
    policy = qsweep.load_policy(FIXTURES / "0.5.0/mask-by-part.safetensors")
    assert policy.act(0, mask=[1, 0, 0, 1]).tolist() == [0, 1]
    assert policy.act(0, mask=[0, 1, 1, 0]).tolist() == [1, 0]
