"""Wrappers, metrics from `info`, MultiDiscrete actions, MiniGrid and turn-based games."""

import numpy as np
import pytest

import qsweep
from qsweep import UserError
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.task.task import make_task
from tests.envs.others import other
from tests.helpers import interrupted, run_stages, tiny

LEARNS = {
    "train.seeds": [0],
    "train.total_steps": 2000,
    "train.eval_every_steps": 1000,
    "model.hidden": [32],
    "agent.batch_size": 32,
    "agent.updates_per_step": 0.5,
    "agent.n_step": 1,
}


def test_wrappers_apply_in_order():
    limit = {"id": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 3}}
    repeat = {"id": "gymnasium.wrappers:MaxAndSkipObservation", "kwargs": {"skip": 2}}
    for wrappers, reward in (([limit, repeat], 3), ([repeat, limit], 6)):
        task = make_task(tiny(changes={"env.wrappers": wrappers}))
        assert random_score(task)["return"] == reward


def test_multidiscrete_actions_are_learned_and_a_metric_goes_wherever_return_does():
    own = {"env.id": other("Dials"), "env.info_metrics": ["is_success"]}
    config = tiny(changes=LEARNS | own)
    training = qsweep.train(config)
    curves = training.to_pandas()
    assert curves["is_success"].equals(curves["return"]) and curves["return"].nunique() > 2
    assert curves["eval_is_success"].equals(curves["eval_return"])
    assert qsweep.evaluate(config).iqm["is_success"].value == 1
    assert (
        qsweep.compare("outputs", metric="is_success").agents["outputs"].estimates["iqm"].value == 1
    )
    assert qsweep.load_policy(training.policies[0]).act(np.array([0, 1])).tolist() == [2, 2]

    search = {"sweep": {"metric": "is_success", "trials": 2, "seeds": [1], "test_seeds": [2]}}
    assert 0 <= qsweep.sweep(tiny(changes=own | search), workers=1).score.value <= 1


def test_a_key_of_info_that_is_missing_or_no_number_is_named(caplog):
    qsweep.train(tiny(changes={"env.id": other("Dials"), "env.info_metrics": ["success"]}))
    assert "never gave info['success'] under random play, only ['is_success', 'who']" in caplog.text
    with pytest.raises(UserError, match=r"info\['who'\] is 'me'"):
        qsweep.train(tiny(changes={"env.id": other("Dials"), "env.info_metrics": ["who"]}))


@pytest.mark.parametrize("backend", ["kernels", "torch"])
def test_self_play_finds_the_minimax_values(backend):
    own = {"env.id": other("Pile"), "agent.gamma": 0.9, "train.backend": backend}
    config = tiny(changes=LEARNS | own | {"agent.epsilon.end": 0.5, "evaluate.episodes": 40})
    path = qsweep.train(config).policies[0]
    policy = qsweep.load_policy(path)
    by_hand = {2: [-0.9, 1], 3: [-0.9, -0.9], 4: [0.81, -0.9], 5: [-0.729, 0.81]}
    for left, values in by_hand.items():
        assert policy.q_values(left) == pytest.approx(values, abs=0.05)

    scores = qsweep.evaluate(config).iqm
    assert scores["moved_first"].value == 0.5 < scores["won"].value == 1 - scores["lost"].value
    mirror = tiny(changes=own | {"env.teams.opponent": str(path), "evaluate.episodes": 40})
    assert qsweep.evaluate(mirror).iqm["won"].value == 0.5  # Whoever starts wins.


def test_self_play_resumes_exactly():
    config = tiny(changes={"env.id": other("Pile")})
    interrupted(config, at_step=100)
    assert qsweep.train(config).curves.read_bytes() == qsweep.train(config, "b").curves.read_bytes()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.kwargs.losers_reward": 0}, "not opposite"),
        ({"env.teams.opponent": "learned"}, "playing both sides"),
        ({"model.recurrent": "gru"}, "model.recurrent is not defined for a turn-based game"),
    ],
)
def test_what_self_play_cannot_do_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        qsweep.train(tiny(changes={"env.id": other("Pile")} | changes))


@pytest.mark.parametrize("changes", [{}, {"env.wrappers": [], "model.history": 2}], ids=str)
def test_minigrid_goes_through_the_stages_with_its_wrapper_or_without(changes):
    out = run_stages(tiny("minigrid", {"train.seeds": [0]} | changes))
    assert list(out.glob("rollouts/*.mp4"))
