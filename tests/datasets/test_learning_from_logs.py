"""From a log to a policy, through the stages."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import qsweep
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.resume.checkpoints import Checkpoints
from tests.end_to_end.projects import commit_all, dvc, shell
from tests.helpers import TINY, interrupted, read_json, rows, run_stages, write_params
from tests.tracking.stores import add_empty_store, client_of, history, runs_by_name
from tests.training.runs import RAINBOW, bits, train
from tests.training.toys import Chain, toy

CHAIN_COLUMNS = "observation_0,observation_1,observation_2,mask_0,mask_1,mask_2"


def offline(changes=None):
    steps = {"train.total_steps": 0, "train.offline_updates": 100, "env.id": toy("Chain")}
    return qsweep.load_config(preset="offline", overrides=TINY | steps | (changes or {}))


def write_chain_log(steps=None, path="log.csv"):
    """An episode for each of these (state, action), or for every allowed one."""
    lines = [f"episode,action,reward,terminated,{CHAIN_COLUMNS}"]

    def seen(state):
        return ",".join(map(str, [*np.eye(4, 3)[state], *Chain.ALLOWED[state % 3].astype(int)]))

    for episode, (state, action) in enumerate(steps or np.argwhere(Chain.ALLOWED)):
        after, reward = Chain.LEADS_TO[state, action], Chain.REWARDS[state, action]
        lines += [f"{episode},{action},{reward},{after == 3},{seen(state)}"]
        lines += [f"{episode},,,,{seen(after)}"] * int(after != 3)
    Path(path).write_text("\n".join(lines))


def q_values(config):
    policy = qsweep.load_policy(qsweep.train(config).policies[0])
    return policy.batch_q_values(np.eye(3, dtype=np.float32))


LEARNS = {
    "train.seeds": [0],
    "train.offline_updates": 4000,
    "train.log_every_steps": 1000,
    "model.hidden": [32],
    "agent.batch_size": 32,
    "agent.gamma": 0.9,
}


def test_without_a_penalty_offline_updates_reach_the_values_of_value_iteration():
    write_chain_log()
    values = np.zeros(4)
    for _ in range(200):
        truth = Chain.REWARDS + 0.9 * values[Chain.LEADS_TO]
        values[:3] = np.where(Chain.ALLOWED, truth, -np.inf).max(1)
    found = q_values(offline(LEARNS | {"agent.conservative_weight": 0}))
    assert found[Chain.ALLOWED] == pytest.approx(truth[Chain.ALLOWED], abs=0.02)


def test_the_penalty_holds_a_policy_to_what_the_log_did():
    write_chain_log([(0, 1), (1, 1), *[(2, 1)] * 9, (2, 2)])
    assert q_values(offline(LEARNS | {"agent.conservative_weight": 0}))[2].argmax() == 2
    assert q_values(offline(LEARNS | {"agent.conservative_weight": 100}))[2].argmax() == 1


def test_the_stages_show_the_logs_own_return_and_count_updates_up_to_step_0():
    write_chain_log()
    add_empty_store(Path())
    out = run_stages(offline({"tracking.enabled": True, "tracking.experiment": "logs"}))
    logs = {"steps": 6, "episodes": 6, "return": pytest.approx(1.9 / 6), "length": 1}
    assert read_json(out / "train/summary.json")["logs"] == logs
    assert read_json(out / "evaluate/metrics.json")["logs"] == logs
    assert "own return is 0.317" in (out / "evaluate/report.html").read_text()
    curve = [(row["step"], row["updates"]) for row in rows(out / "train/curves.csv")]
    assert curve == [("-80", "20"), ("-40", "60"), ("0", "100")] * 2
    assert [row["step"] for row in rows(out / "evaluate/learning-curve.csv")] == ["0"]
    client = client_of(Path())
    for run in runs_by_name(client, "logs").values():
        assert [step for step, _ in history(client, run, "loss")] == [-80, -40, 0]


def test_a_last_episode_that_was_cut_short_does_not_count_in_the_logs_return():
    Path("log.csv").write_text(
        "episode,action,reward,terminated,observation_0,observation_1\n"
        "a,0,1,0,0,0\na,0,2,0,0,1\nb,1,5,1,0,0\nc,0,100,0,0,0\nc,,,,0,1\n"
    )
    shutil.copy("log.csv", "again.csv")
    qsweep.train(offline({"env.id": toy("Counter"), "train.logs": ["log.csv", "again.csv"]}))
    summary = read_json("outputs/train/summary.json")["logs"]
    assert summary == {"steps": 8, "episodes": 4, "return": 4, "length": 1.5}


@pytest.mark.parametrize("at_step", [-80, 0, 40])
@pytest.mark.parametrize("switches", [{}, RAINBOW, {"model.heads": 2}], ids=["dqn", "c51", "heads"])
def test_a_run_resumes_exactly_before_and_after_its_first_step(at_step, switches):
    write_chain_log()
    config = offline({"train.total_steps": 120, "train.seeds": [0], "model.atoms": 5} | switches)
    interrupted(config, at_step)
    resumed, unbroken = qsweep.train(config), qsweep.train(config, "unbroken")
    assert resumed.policies[0].read_bytes() == unbroken.policies[0].read_bytes()
    assert resumed.curves.read_bytes() == unbroken.curves.read_bytes()
    evaluated = [row["step"] for row in rows(resumed.curves) if row["eval_return"]]
    assert evaluated == ["0", "80", "120"]


def test_logs_take_the_place_of_the_warm_up():
    write_chain_log()
    online = {"train.total_steps": 80, "train.offline_updates": 0, "agent.warmup_steps": 1000}
    assert rows(qsweep.train(offline(online)).curves)[-1]["updates"] == "10"


def test_a_checkpoint_does_not_grow_with_the_log():
    sizes = []
    for copies in (1, 1000):
        write_chain_log(np.argwhere(Chain.ALLOWED).tolist() * copies)
        qsweep.train(offline({"train.keep_state": True, "train.seeds": [0]}), out := f"{copies}")
        (folder,) = Path(out, ".qsweep/resume/train").iterdir()
        assert Checkpoints(folder).load()["trainer"]["agents"]["agent"]["learner"]["updates"] == 100
        sizes.append(sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()))
    assert sizes[1] < sizes[0] + 1000


def test_a_run_on_logs_goes_on_online():
    write_chain_log()
    qsweep.train(offline({"train.keep_state": True}))
    steps = {"train.total_steps": 120}
    continued = qsweep.train(offline(steps | {"train.continue_from": "outputs"}), "on")
    at_once = qsweep.train(offline(steps), "at-once")
    assert continued.policies[1].read_bytes() == at_once.policies[1].read_bytes()


def test_two_logs_are_one_after_the_other_and_an_edit_trains_again():
    steps = np.argwhere(Chain.ALLOWED).tolist()
    write_chain_log(steps[:2], "a.csv")
    write_chain_log(steps[2:], "b.csv")
    write_chain_log(steps)
    assert bits(train(offline({"train.logs": ["a.csv", "b.csv"]}))) == bits(train(offline()))
    before = qsweep.train(offline()).policies[0].read_bytes()
    write_chain_log(steps[1:])
    assert qsweep.train(offline()).policies[0].read_bytes() != before


def test_a_log_that_is_edited_between_seeds_is_not_taken_for_the_one_before():
    write_chain_log()

    def edit(event):
        if event.seed == 0:
            write_chain_log([(0, 1)])

    qsweep.train(offline(), callbacks=[edit])
    write_chain_log()
    again, anew = qsweep.train(offline()), qsweep.train(offline(), "anew")
    assert again.policies[1].read_bytes() == anew.policies[1].read_bytes()


def test_an_agent_that_is_below_its_log_is_told_so():
    write_chain_log()
    Path("log.csv").write_text(Path("log.csv").read_text().replace(",0.5,", ",500,"))
    qsweep.train(offline())
    found = {finding.kind: finding.to_try for finding in qsweep.evaluate(offline()).findings}
    assert found["below_the_log"] == {"agent.conservative_weight": pytest.approx(0.03)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.logs": []}, "name one in train.logs"),
        ({"train.offline_updates": 0}, "can be 0 only with"),
        ({"train.logs": ["log.csv"] * 2}, "twice"),
        ({"train.logs": "other.csv"}, "train.logs.*other.csv"),
        ({"train.continue_from": "before"}, "continue_from needs total_steps above 0"),
        ({"model.recurrent": "gru"}, "not defined together with model.recurrent"),
        ({"env.id": "qsweep/PredatorPrey-v0"}, "several agents"),
        ({"env.id": "CartPole-v1"}, r"train.logs.*log.csv, line 1"),
    ],
)
def test_refusals(changes, message):
    write_chain_log()
    with pytest.raises(qsweep.UserError, match=message):
        qsweep.train(offline(changes))
    assert not Path("outputs").exists()


def test_a_sweep_has_no_curve_to_take_the_area_of():
    write_chain_log()
    with pytest.raises(qsweep.UserError, match=r"train\.total_steps must be above 0"):
        qsweep.sweep(offline({"sweep.metric": "auc"}))


def test_a_sweep_tunes_the_penalty():
    write_chain_log()
    sweep = {"sweep.trials": 3, "sweep.seeds": [100], "sweep.test_seeds": [200, 201]}
    result = qsweep.sweep(offline(sweep), workers=1)
    assert len({trial["agent.conservative_weight"] for trial in result.trials}) > 1


@pytest.mark.slow
def test_dvc_versions_the_log_with_the_results():
    shell(sys.executable, "-m", "qsweep", "init", "--preset", "offline")
    shutil.copy(Path(__file__).parents[1] / "training/toys.py", "toys.py")
    write_params(with_values(offline(), {"env.id": "toys:Chain", "render.episodes": 0}))
    write_chain_log()
    dvc("add", "log.csv")
    dvc("repro")
    commit_all()
    files = [Path("log.csv.dvc"), Path("outputs/train/seed-0/policy.safetensors")]
    before = [file.read_bytes() for file in files]
    assert "Running stage 'train'" not in dvc("repro")
    write_chain_log([(0, 1), (2, 2)])
    assert "Running stage 'train'" in dvc("repro")
    assert all(file.read_bytes() != held for file, held in zip(files, before, strict=True))
