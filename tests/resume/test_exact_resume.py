"""A trainer restored from a checkpoint goes on exactly as the one that saved it."""

import pytest

from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.task.devices import numeric_settings
from qsweep.pipeline.task.policies import policy_bytes
from tests.training.runs import GRU, HUNT, PQN, RAINBOW, SWITCHES, short_config, train, trainer_of
from tests.training.toys import toy

CONTINUOUS_TAG = {
    "env.id": "mpe2.simple_tag_v4:parallel_env",
    "env.kwargs": {"max_cycles": 9, "continuous_actions": True},
}


def unbroken_and_resumed(folder, values, saves=(24, 52)):
    """Both trainers at their end. Earlier saves leave blocks for the last one to reuse."""
    checkpoints = Checkpoints(folder)
    with numeric_settings(1), trainer_of(values) as first, trainer_of(values) as second:
        events = first.run()
        for step in saves:
            next(event for event in events if getattr(event, "step", 0) >= step)
            checkpoints.save(first.get_state())
        second.set_state(state := Checkpoints(folder).load())
        second.restore_envs(state["envs"])
        list(events), list(second.run())
        return first, second


def assert_resumes(*arguments, **options):
    unbroken, resumed = unbroken_and_resumed(*arguments, **options)
    assert unbroken.curve[-1]["updates"] and not unbroken.diverged
    assert (resumed.curve, resumed.collector.episodes) == (
        unbroken.curve,
        unbroken.collector.episodes,
    )
    assert len({policy_bytes(one.task, one.weights()) for one in (unbroken, resumed)}) == 1


@pytest.mark.parametrize("backend", ["kernels", "torch"])
@pytest.mark.parametrize("switch", SWITCHES)
def test_with_each_switch(tmp_path, switch, backend):
    values = {"train.eval_every_steps": 40, "train.backend": backend}
    assert_resumes(tmp_path, SWITCHES[switch] | values)


@pytest.mark.parametrize(
    ("needs", "values"),
    [
        ("gymnasium", {"env.id": "Taxi-v4", "env.kwargs": {"max_episode_steps": 9}}),
        ("gymnasium", {"env.id": "FrozenLake-v1"}),
        ("gymnasium", {"env.id": "Blackjack-v1"}),
        ("gymnasium", {"env.id": toy("Counter"), "env.kwargs": {"first_action": -1}}),
        ("gymnasium", {"env.id": toy("Composite"), "env.scale_observations": True}),
        ("Box2D", {"env.id": "LunarLander-v3", "env.kwargs": {"max_episode_steps": 9}}),
        ("mpe2", {"env.id": "mpe2.simple_spread_v4:parallel_env", "agent.mixer": "qmix"}),
        ("gymnasium", {"env.id": "Pendulum-v1"}),
        ("mpe2", CONTINUOUS_TAG | {"agent.mixer": "qmix"}),
        ("mpe2", {"env.id": "mpe2.simple_tag_v4:parallel_env", "env.kwargs": {"max_cycles": 9}}),
    ],
    ids=lambda value: value["env.id"] if isinstance(value, dict) else "",
)
def test_in_each_kind_of_environment(tmp_path, caplog, needs, values):
    pytest.importorskip(needs)
    assert_resumes(tmp_path, values)
    assert not caplog.records


@pytest.mark.parametrize(
    "values",
    [
        {"model.precision": "bf16"} | RAINBOW,
        PQN,
        {"model.precision": "bf16", "model.heads": 2} | GRU,
    ],
)
def test_with_a_torso(tmp_path, values):
    assert_resumes(tmp_path, values | {"env.id": toy("Lamp"), "model.torso": "small"})


def test_against_an_opponent_that_remembers(tmp_path):
    prey = tmp_path / "prey.safetensors"
    prey.write_bytes(train(short_config(GRU | HUNT | {"env.teams": {"prey": "learned"}})).policy)
    assert_resumes(tmp_path, HUNT | {"env.teams": {"prey": str(prey)}}, saves=(24, 60))


@pytest.mark.parametrize("raw_bytes", [10**9, 0], ids=["raw", "compressed"])
def test_in_an_atari_game_with_sticky_actions_and_lost_lives(
    tmp_path, caplog, monkeypatch, raw_bytes
):
    monkeypatch.setattr("qsweep.models.replay.frames.MAX_RAW_BYTES", raw_bytes)
    values = {
        "env.id": "ALE/Breakout-v5",
        "env.num_envs": 1,
        "env.kwargs": {"max_episode_steps": 70},
        "env.atari": {"screen_size": 24, "sticky_actions": 0.25, "life_loss_ends_return": True},
        "model.torso": "small",
        "agent.n_step": 3,
        "train.total_steps": 180,
    }
    assert_resumes(tmp_path, values, saves=(50, 125))
    state = Checkpoints(tmp_path).load()
    assert state["envs"]["lengths"] == [55]
    assert not state["agents"]["agent"]["replay"]["columns"]["bootstrap"].array.all()
    assert not caplog.records


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("learner", [{"agent.n_step": 3}, PQN, GRU])
def test_an_environment_that_cannot_be_restored_warns_and_goes_on(
    tmp_path, caplog, learner, strict
):
    values = {"env.id": toy("Wayward"), "env.kwargs": {"strict": strict}, "train.total_steps": 200}
    _, resumed = unbroken_and_resumed(tmp_path, values | learner)
    assert "cannot be restored exactly" in caplog.text
    assert [(row["step"], row["return"]) for row in resumed.collector.episodes] == [
        (52 + 4 * 30, 30)
    ] * 4
