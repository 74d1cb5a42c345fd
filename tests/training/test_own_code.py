"""A user's objective, exploration rule, torso or callback is treated as a built-in one."""

from pathlib import Path

import numpy as np
import pytest
import torch

import qsweep
from qsweep import UserError
from qsweep.pipeline.task.streams import Streams
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.builders import make_agent
from tests.envs.others import other
from tests.helpers import interrupted, read_json, tiny
from tests.training.ideas import idea

MAZE = {"agent.n_step": 3, "agent.loss": "mse", "train.seeds": [0]}


def q_values(preset, changes, out):
    policy = qsweep.load_policy(qsweep.train(tiny(preset, changes), out).policies[0])
    return policy.batch_q_values(np.eye(6))


@pytest.mark.parametrize("target", ["hard", "none"])
def test_dqn_in_plain_pytorch_learns_what_the_built_in_one_does(target):
    shared = MAZE | {"agent.target": target, "agent.double": False}
    own = q_values("maze", shared | {"agent.objective": idea("plain_dqn")}, "own")
    np.testing.assert_allclose(own, q_values("maze", shared, "built in"), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("distribution", ["none", "c51"])
def test_the_built_in_objective_can_be_named_and_keeps_the_params(distribution):
    shared = MAZE | {"agent.double": True, "agent.prioritized.enabled": True}
    shared["model.distribution"] = distribution
    own = q_values("maze", shared | {"agent.objective": "qsweep.objectives:built_in"}, "own")
    np.testing.assert_allclose(own, q_values("maze", shared, "built in"), rtol=1e-4, atol=1e-4)


def test_a_random_objective_repeats_resumes_reaches_workers_and_reports_metrics():
    config = tiny(changes={"agent.objective": idea("noisy_targets")})
    whole = qsweep.train(config, "whole", workers=2)
    interrupted(config, at_step=100)
    resumed = qsweep.train(config)
    assert resumed.policies[0].read_bytes() == whole.policies[0].read_bytes()
    assert resumed.curves.read_bytes() == whole.curves.read_bytes()
    curves = whole.to_pandas()
    assert set(curves["answer"]) == {42} and curves["noise"].nunique() == len(curves)
    assert "objective" in read_json("whole/train/summary.json")["reason"]


def flawed(flaw):
    return {"agent.objective": idea("flawed"), "agent.objective_kwargs.flaw": flaw}


def always(action):
    return {"agent.exploration": idea("always"), "agent.exploration_kwargs.action": action}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (flawed("mean"), r"ideas.py, line \d+\) must return .* \[8\], not \[\]"),
        (flawed("detached"), r"ideas.py, line \d+\) returns a loss with no gradient"),
        (flawed("nan"), r"ideas.py, line \d+\) returns NaN"),
        (flawed("raises"), r"'rewards'.*ideas.py, line \d+"),
        (flawed("name"), "another name for its metric 'loss'"),
        ({"agent.objective": idea("flawed")}, "its kwargs: missing a required argument"),
        ({"agent.objective": "broken:objective"}, r"SyntaxError.*broken.py, line 2"),
        ({"agent.objective": "broken.py"}, "must be module:name"),
        ({"agent.objective_kwargs.weight": 1}, "has no effect unless agent.objective"),
        (always(0.5), r"ideas.py, line \d+\) must return one whole number a row"),
        (always(9), "not from 0 to 5"),
        (always(2), "masked"),
        ({"model.torso": idea("Pooled")}, r"ideas.py, line \d+\) must give finite features"),
        ({"env.wrappers": ["gymnasium.wrappers:TimeLimit"]}, "env.wrappers.*max_episode_steps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_reported_at_the_first_call(changes, message, tmp_path, monkeypatch):
    Path("broken.py").write_text("import torch\ndef objective(:\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=message):
        qsweep.train(tiny("maze", changes))


def test_an_exploration_rule_chooses_the_actions():
    curves = qsweep.train(tiny(changes=always(1))).to_pandas()
    assert curves["length"].max() <= 11  # Pushing one way topples the pole at once.


def test_a_built_in_torso_joins_an_images_features_with_the_other_entries():
    task = make_task(tiny(changes={"env.id": other("Mirror"), "model.torso": "small"}))
    network, encoder = (
        make_agent(task, "agent", 0, Streams(0)).network,
        task.spec.teams["agent"].encoder,
    )
    eye = np.random.default_rng(0).integers(256, size=(36, 36, 3), dtype=np.uint8)
    features = network.features(torch.from_numpy(encoder({"eye": eye, "flip": 1}))[None])[0]
    of_image = network.torso.images[0](torch.from_numpy(eye).permute(2, 0, 1)[None])
    assert features.tolist() == [*of_image.flatten().tolist(), 0, 1]
    trained = qsweep.load_policy(qsweep.train(task.config).policies[0]).module.network.weights()
    assert not any(np.array_equal(trained[name], one) for name, one in network.weights().items())


def test_a_users_torso_gets_a_dict_by_key():
    torso = idea("Joint")
    own = {"model.torso": torso, "model.torso_kwargs.width": 8, "model.hidden": [32]}
    budget = {"train.total_steps": 2000, "agent.updates_per_step": 0.5, "train.seeds": [0]}
    config = tiny(changes=own | budget | {"env.id": other("Mirror"), "train.eval_every_steps": 0})
    policy = qsweep.load_policy(qsweep.train(config).policies[0], torso=torso)
    for side, flip in np.ndindex(2, 2):
        seen = {"eye": np.full((36, 36, 3), 255 * (side ^ flip), np.uint8), "flip": flip}
        assert policy.act(seen) == side


def test_callbacks_see_the_events_and_a_stopped_run_is_not_taken_for_a_whole_one():
    def stop_seed_0(event):
        events.append(event)
        if isinstance(event, qsweep.Stepped) and (event.seed, event.step) == (0, 100):
            raise qsweep.StopRun

    whole, events = qsweep.train(tiny()).to_pandas(), []
    curves = qsweep.train(tiny(), callbacks=[stop_seed_0]).to_pandas()
    assert curves.groupby("seed")["step"].max().to_dict() == {0: 100, 1: 200}
    logged = [event.row["step"] for event in events if isinstance(event, qsweep.Logged)]
    assert logged == [40, 80, 40, 80, 120, 160, 200]
    assert read_json("outputs/train/summary.json")["seeds"][0]["stopped_by_callback"]
    assert list(qsweep.evaluate(tiny()).to_pandas()["seed"]) == [0, 1]
    assert qsweep.train(tiny()).to_pandas().equals(whole)
    with pytest.raises(UserError, match="one local worker"):
        qsweep.train(tiny(), workers=2, callbacks=[print])


def test_a_policys_module_is_an_ordinary_one():
    policy, seen = qsweep.load_policy(qsweep.train(tiny()).policies[0]), torch.ones(3, 4)
    before = policy.module(seen)
    assert np.array_equal(before.detach(), policy.batch_q_values(seen.numpy()))
    before.sum().backward()
    torch.optim.SGD(policy.module.parameters(), 0.01).step()
    assert policy.module(seen).sum() < before.sum()
