"""`train.keep_state` and `train.continue_from`."""

from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from tests.helpers import command, interrupted, rows, tiny

# Without schedules that follow the budget, a longer run begins as a shorter one does.
STEADY = {"agent.learning_rate_decay": "none", "agent.epsilon.steps": 100}
KEPT = STEADY | {"train.keep_state": True}


def longer(changes, source, steps=400):
    return changes | {"train.total_steps": steps, "train.continue_from": source}


def policies(training):
    return [path.read_bytes() for path in training.policies.values()]


@pytest.mark.parametrize("preset", ["cartpole", "rainbow-cartpole", "async-q-cartpole", "maze"])
def test_a_kept_run_goes_on_as_if_it_had_been_longer_from_the_start(preset):
    qsweep.train(tiny(preset, KEPT | {"agent.prioritized.beta": 1}), "short")
    before = files_in(Path("short"))
    steady = STEADY | {"agent.prioritized.beta": 1}
    further = qsweep.train(tiny(preset, longer(steady, "short")))
    whole = qsweep.train(tiny(preset, steady | {"train.total_steps": 400}), "whole")
    assert policies(further) == policies(whole)
    assert [row["loss"] for row in rows(further.curves)] == [r["loss"] for r in rows(whole.curves)]
    assert files_in(Path("short")) == before
    assert not list(Path("outputs").rglob("checkpoint-*"))


def test_a_run_can_be_extended_in_its_own_folder_again_and_again():
    qsweep.train(tiny(changes=KEPT))
    for steps in (280, 400):
        config = tiny(changes=longer(KEPT, "outputs", steps))
        interrupted(config, at_step=steps - 20)
        training = qsweep.train(config)
        assert qsweep.verify()
    whole = qsweep.train(tiny(changes=STEADY | {"train.total_steps": 400}), "whole")
    assert policies(qsweep.train(config)) == policies(training) == policies(whole)
    command("clean", "--yes")
    assert len(list(Path("outputs/.qsweep/resume/train").iterdir())) == 2 * 2


def test_interrupted_state_goes_on_under_other_params(caplog):
    interrupted(tiny(), at_step=120, out="stopped")
    gentler = {"agent.learning_rate": 1e-30, "train.continue_from": "stopped"}
    training = qsweep.train(tiny(changes=gentler))
    rates = [float(row["learning_rate"]) for row in rows(training.curves) if row["seed"] == "0"]
    assert [rate > 1e-9 for rate in rates] == [True, True, True, False, False]
    assert "holds no state for seed 1: starting afresh" in caplog.text


def test_asking_for_state_later_trains_again_to_get_it():
    qsweep.train(tiny(changes=STEADY))
    qsweep.train(tiny(changes=KEPT))
    assert qsweep.train(tiny(changes=longer(STEADY, "outputs")), "further").policies


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.continue_from": "nowhere"}, "nowhere holds no state for seed 0, 1"),
        ({"train.total_steps": 100}, "is at step 200 already. Raise train.total_steps"),
        ({"agent.optimizer": "sgd"}, "was trained with agent.optimizer: adam"),
        ({"model.hidden": [9]}, r"model.hidden: \[8\]"),
        ({"env.kwargs.max_episode_steps": 5}, "env.kwargs"),
        ({"train.warm_start": "policy"}, "leave warm_start null"),
    ],
)
def test_what_cannot_go_on_is_refused(change, message):
    qsweep.train(tiny(changes=KEPT), "short")
    with pytest.raises(qsweep.UserError, match=message):
        qsweep.train(tiny(changes=longer(STEADY, "short") | change))
    assert not Path("outputs").exists()


def test_it_goes_on_from_what_the_folder_was_trained_with_last():
    further = []
    for rate in (1e-3, 1e-2, 1e-3):
        qsweep.train(tiny(changes=KEPT | {"agent.learning_rate": rate}), "short")
        further.append(policies(qsweep.train(tiny(changes=longer(STEADY, "short")))))
    assert further[0] == further[2] != further[1]
